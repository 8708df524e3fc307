package database

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/relay/assignment"
	"example.com/relay/bench/harness"
)

const (
	placementClients   = 64
	placementCells     = 20
	placementRoundTrip = 2 * time.Millisecond
)

// placements has the three senders under the same store, and beside them the
// real director, which also serves HTTP, checks a JWT and signs a lease.
func placements(ctx context.Context, env *harness.Env) ([]harness.Result, error) {
	f, err := startFleet(ctx, env, placementRoundTrip, slices.Repeat([]string{nearRegion}, placementCells))
	if err != nil {
		return nil, err
	}
	defer f.close()
	l, err := f.openLink(ctx, env, placementRoundTrip, defaultPoolSize)
	if err != nil {
		return nil, err
	}
	var placed atomic.Int64
	contender := func(name string, place func(context.Context) error) harness.Contender {
		return harness.Contender{Name: name, Sample: func(ctx context.Context) (float64, error) {
			return rate(ctx, env.Duration, &placed, place)
		}}
	}
	const director = "director over HTTP"
	contenders := []harness.Contender{contender(director, func(ctx context.Context) error {
		assign, err := f.prepareAssign(ctx, f.newHost())
		if err == nil {
			_, err = assign(ctx)
		}
		return err
	})}
	for _, sender := range []string{oneFlight, stepped, lockAll} {
		store := assignment.NewStore(l.senders[sender], unhurried)
		contenders = append(contenders, contender(sender, func(ctx context.Context) error {
			_, err := store.Assign(ctx, assignment.Request{Host: f.newHost(), Region: nearRegion})
			return err
		}))
	}
	series, err := env.Interleave(ctx, "placements", "a second", contenders)
	if err != nil {
		return nil, err
	}
	if seats, err := f.newHosts(ctx); err != nil {
		return nil, err
	} else if int64(seats) != placed.Load() {
		return nil, fmt.Errorf("%d placements left %d seats", placed.Load(), seats)
	}
	return []harness.Result{{
		Title: "New placements, 64 clients, database 2 ms away", Unit: "a second",
		Series: series,
		Targets: []harness.Target{
			{Of: director, Versus: lockAll, Limit: 10, AtLeast: true},
			{Of: oneFlight, Versus: lockAll, Limit: 10, AtLeast: true},
		},
	}}, f.checkSeats(ctx)
}

// rate runs the clients in a closed loop, and counts what they finish in length
// after a warm-up.
func rate(ctx context.Context, length time.Duration, done *atomic.Int64, job func(context.Context) error) (float64, error) {
	var over atomic.Bool
	clients, ctx := errgroup.WithContext(ctx)
	for range placementClients {
		clients.Go(func() error {
			for !over.Load() {
				if err := job(ctx); err != nil {
					return err
				}
				done.Add(1)
			}
			return nil
		})
	}
	_ = harness.Sleep(ctx, 500*time.Millisecond) // an end of ctx also fails the clients
	before, start := done.Load(), time.Now()
	_ = harness.Sleep(ctx, length)
	perSecond := float64(done.Load()-before) / time.Since(start).Seconds()
	over.Store(true)
	return perSecond, clients.Wait()
}
