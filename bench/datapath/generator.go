package datapath

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws"
	"golang.org/x/sync/errgroup"

	"example.com/relay/bench/harness"
)

const warmUp = 250 * time.Millisecond

// workload is a closed loop: in each pair the device sends a batch in one write,
// and the host answers with the same once it has all of it.
type workload struct {
	pairs, size, batch int
	op                 ws.OpCode
}

// relay is a running contender.
type relay struct {
	name string
	pid  int
	// pair returns two joined ends, and adds what has to be closed to open.
	pair func(ctx context.Context, open *closers) (device, host link, err error)
}

// traffic is a workload in progress.
type traffic struct {
	ctx      context.Context // ends with the first failure of a pair
	messages atomic.Int64    // forwarded, both directions
	timing   atomic.Bool

	mu         sync.Mutex
	roundTrips []float64 // µs, while timing
}

// drive runs w through r on new connections, and calls observe once it is warm.
func drive(ctx context.Context, r relay, w workload, observe func(*traffic) error) error {
	var loops sync.WaitGroup
	var open closers
	ctx, fail := context.WithCancelCause(ctx)
	defer loops.Wait()
	defer open.close()
	defer fail(nil)

	devices, hosts := make([]link, w.pairs), make([]link, w.pairs)
	var dials errgroup.Group
	dials.SetLimit(8)
	for i := range w.pairs {
		dials.Go(func() (err error) {
			devices[i], hosts[i], err = r.pair(ctx, &open)
			return err
		})
	}
	if err := dials.Wait(); err != nil {
		return err
	}
	t, m := &traffic{ctx: ctx}, newMessage(w.op, w.size)
	for i := range w.pairs {
		loops.Go(func() { fail(fmt.Errorf("device: %w", t.ask(devices[i], m, w.batch))) })
		loops.Go(func() { fail(fmt.Errorf("host: %w", answer(hosts[i], m, w.batch))) })
	}
	if err := harness.Sleep(ctx, warmUp); err != nil {
		return err
	}
	return observe(t)
}

func (t *traffic) ask(l link, m message, batch int) error {
	frames := bytes.Repeat(l.encode(m), batch)
	for {
		start := time.Now()
		if _, err := l.Write(frames); err != nil {
			return err
		}
		if err := expectBatch(l, m, batch); err != nil {
			return err
		}
		t.messages.Add(2 * int64(batch))
		if t.timing.Load() {
			took := float64(time.Since(start)) / float64(time.Microsecond)
			t.mu.Lock()
			t.roundTrips = append(t.roundTrips, took)
			t.mu.Unlock()
		}
	}
}

func answer(l link, m message, batch int) error {
	frames := bytes.Repeat(l.encode(m), batch)
	for {
		if err := expectBatch(l, m, batch); err != nil {
			return err
		}
		if _, err := l.Write(frames); err != nil {
			return err
		}
	}
}

func expectBatch(l link, m message, batch int) error {
	for range batch {
		if err := l.expect(m); err != nil {
			return err
		}
	}
	return nil
}

// perMessage is how much counter grows for each message forwarded during d.
func (t *traffic) perMessage(d time.Duration, counter func() (float64, error)) (float64, error) {
	before, err := counter()
	if err != nil {
		return 0, err
	}
	first := t.messages.Load()
	if err := harness.Sleep(t.ctx, d); err != nil {
		return 0, err
	}
	after, err := counter()
	messages := t.messages.Load() - first
	if err == nil && messages == 0 {
		err = fmt.Errorf("no message crossed in %v", d)
	}
	return (after - before) / float64(messages), err
}

// p99 is that quantile of the round trips during d, in µs.
func (t *traffic) p99(d time.Duration) (float64, error) {
	t.timing.Store(true)
	err := harness.Sleep(t.ctx, d)
	t.timing.Store(false)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil && len(t.roundTrips) == 0 {
		err = fmt.Errorf("no message crossed in %v", d)
	}
	return harness.Quantile(t.roundTrips, 0.99), err
}

// closers undoes set-up in reverse order.
type closers struct {
	mu   sync.Mutex
	undo []func()
}

func (c *closers) add(undo func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.undo = append(c.undo, undo)
}

func (c *closers) addConn(conn interface{ Close() error }) { c.add(func() { _ = conn.Close() }) }

func (c *closers) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; len(c.undo) > 0; c.undo = c.undo[:len(c.undo)-1] {
		c.undo[len(c.undo)-1]()
	}
}
