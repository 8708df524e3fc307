package datapath

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/relay/bench/harness"
	"example.com/relay/internal/wire"
)

// hangUpTime is for a cell to see every idle host go. Their seats are freed only
// after the orphan grace, when the samples are over.
const hangUpTime = 2 * time.Second

// Series of the latency row.
const (
	crowded = "with idle hosts"
	alone   = "with none"
)

// measureIdle gives the idle hosts a new cell, whose memory no other row has
// grown. Latency without them is sampled on that same cell once they have gone:
// a second fleet's polling on these cores would be as large as the effect.
func (r *run) measureIdle(ctx context.Context, wantMemory, wantLatency bool) error {
	memory := harness.Result{Title: fmt.Sprintf("%d idle, authenticated hosts", r.IdleHosts), Unit: "resident KiB per host"}
	with, without := harness.Series{Name: crowded}, harness.Series{Name: alone}
	for _, secure := range []bool{false, true} {
		withLatency := wantLatency && !secure
		if !wantMemory && !withLatency {
			continue
		}
		var open closers
		f, err := r.startFleet(ctx, &open, secure)
		if err == nil {
			err = r.withIdleHosts(ctx, f, func(ctx context.Context, emptyKiB float64) error {
				if wantMemory {
					if err := r.sampleMemory(ctx, f, emptyKiB, &memory); err != nil {
						return err
					}
				}
				if withLatency {
					return r.sampleLatency(ctx, f, &with)
				}
				return nil
			})
		}
		if err == nil && withLatency {
			if err = harness.Sleep(ctx, hangUpTime); err == nil {
				err = r.sampleLatency(ctx, f, &without)
			}
		}
		open.close()
		if err != nil {
			return err
		}
	}
	if wantMemory {
		r.results = append(r.results, memory)
	}
	if wantLatency {
		r.results = append(r.results, harness.Result{
			Title:   fmt.Sprintf("64 pairs, 256 B ping-pong, beside %d idle hosts", r.IdleHosts),
			Unit:    "p99 round trip in µs",
			Series:  []harness.Series{with, without},
			Targets: []harness.Target{{Of: crowded, Versus: alone, Limit: 1.5}},
		})
	}
	return nil
}

// withIdleHosts calls measure with a context that ends if any host is dropped.
func (r *run) withIdleHosts(ctx context.Context, f *fleet, measure func(ctx context.Context, emptyKiB float64) error) error {
	var open closers
	defer open.close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r.Logf("connecting %d hosts to a new %s fleet", r.IdleHosts, transportName(f.trust != nil))
	emptyKiB, err := f.residentKiB()
	if err != nil {
		return err
	}
	var dials errgroup.Group
	dials.SetLimit(16)
	start := time.Now()
	for i := 0; i < r.IdleHosts && ctx.Err() == nil; i++ {
		// Spread over a ping period, the hosts' pings fall evenly on every sample.
		time.Sleep(time.Until(start.Add(wire.PingPeriod * time.Duration(i) / time.Duration(r.IdleHosts))))
		if i > 0 && i%2000 == 0 {
			r.Logf("%d hosts", i)
		}
		dials.Go(func() error {
			h, err := f.connectHost(ctx, &open)
			if err != nil {
				fail(err)
				return err
			}
			go func() { fail(fmt.Errorf("idle host: %w", h.idle())) }()
			return nil
		})
	}
	if dials.Wait() != nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return measure(ctx, emptyKiB)
}

// sampleMemory watches one ping period. It forces no collection, so garbage
// counts, as it does for an operator.
func (r *run) sampleMemory(ctx context.Context, f *fleet, emptyKiB float64, result *harness.Result) error {
	series, limit := harness.Series{Name: transportName(f.trust != nil)}, 12.0
	if f.trust != nil {
		limit = 24
	}
	for round := range r.Rounds {
		if err := harness.Sleep(ctx, wire.PingPeriod/time.Duration(r.Rounds)); err != nil {
			return err
		}
		kib, err := f.residentKiB()
		if err != nil {
			return err
		}
		perHost := (kib - emptyKiB) / float64(r.IdleHosts)
		series.Samples = append(series.Samples, perHost)
		r.Logf("%s %d/%d: %s %s (%s)", rowIdleMemory, round+1, r.Rounds, series.Name, harness.Figure(perHost), result.Unit)
	}
	result.Series = append(result.Series, series)
	result.Targets = append(result.Targets, harness.Target{Of: series.Name, Limit: limit})
	if !r.Profile {
		return nil
	}
	stacks, err := f.metric(ctx, "go_memstats_stack_inuse_bytes")
	if err != nil {
		return err
	}
	r.Logf("stacks take %s KiB per host", harness.Figure(stacks/1024/float64(r.IdleHosts)))
	return f.saveProfile(ctx, "heap?gc=1", filepath.Join(r.Out, "idle-"+series.Name+".prof"))
}

func (r *run) sampleLatency(ctx context.Context, f *fleet, series *harness.Series) error {
	// The generator's own collections grow with its idle hosts, and would be timed as the cell's.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for range r.Rounds {
		err := drive(ctx, f.relay(), pingPong, func(t *traffic) error {
			p99, err := t.p99(r.Duration)
			series.Samples = append(series.Samples, p99)
			return err
		})
		if err != nil {
			return fmt.Errorf("%s, %s: %w", rowIdleLatency, series.Name, err)
		}
		n := len(series.Samples)
		r.Logf("%s %d/%d: %s %s (p99 µs)", rowIdleLatency, n, r.Rounds, series.Name, harness.Figure(series.Samples[n-1]))
	}
	return nil
}

func (f *fleet) residentKiB() (float64, error) {
	return harness.ProcKiB(fmt.Sprintf("/proc/%d/status", f.cell.PID), "VmRSS")
}
