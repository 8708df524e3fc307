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
	warmUp             = 500 * time.Millisecond
	// JWTs are signed before the clock starts, since that is not the relay's work.
	signedPerSecond = 2500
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
	const director = "director over HTTP"
	signed := make(chan call, int(signedPerSecond*(warmUp+env.Duration).Seconds()))
	contenders := []harness.Contender{{Name: director, Sample: func(ctx context.Context) (float64, error) {
		for len(signed) < cap(signed) {
			assign, err := f.prepareAssign(ctx, f.newHost())
			if err != nil {
				return 0, err
			}
			signed <- assign
		}
		return rate(ctx, env.Duration, &placed, func(ctx context.Context) (err error) {
			var assign call
			select {
			case assign = <-signed:
			default:
				assign, err = f.prepareAssign(ctx, f.newHost())
			}
			if err == nil {
				_, err = assign(ctx)
			}
			return err
		})
	}}}
	for _, sender := range []string{oneFlight, stepped, lockAll} {
		store := assignment.NewStore(l.senders[sender], unhurried)
		place := func(ctx context.Context) error {
			_, err := store.Assign(ctx, assignment.Request{Host: f.newHost(), Region: nearRegion})
			return err
		}
		contenders = append(contenders, harness.Contender{Name: sender, Sample: func(ctx context.Context) (float64, error) {
			return rate(ctx, env.Duration, &placed, place)
		}})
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
	_ = harness.Sleep(ctx, warmUp) // an end of ctx also fails the clients
	before, start := done.Load(), time.Now()
	_ = harness.Sleep(ctx, length)
	perSecond := float64(done.Load()-before) / time.Since(start).Seconds()
	over.Store(true)
	return perSecond, clients.Wait()
}
