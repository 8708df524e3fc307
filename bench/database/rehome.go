package database

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"example.com/relay/assignment"
	"example.com/relay/bench/harness"
	"example.com/relay/rehome"
)

const (
	farRoundTrip = 150 * time.Millisecond

	// A rehome takes two round trips, so a hundred samples in a few seconds
	// means several in the air, as a director has them.
	holdsPerRound = 100
	holdSpacing   = 30 * time.Millisecond
	farPoolSize   = 24

	assignSpacing = 5 * time.Millisecond
	// assignWindow is in sample lengths. The default fits two stepped rehomes.
	assignWindow = 4
	assignRetry  = 250 * time.Millisecond
)

// farCell is a fleet whose first cell is far from the database, and rehomes its
// hosts to the two that are near.
type farCell struct {
	*fleet
	link *link
}

func startFarCell(ctx context.Context, env *harness.Env) (farCell, error) {
	f, err := startFleet(ctx, env, 0, []string{farRegion, nearRegion, nearRegion})
	if err != nil {
		return farCell{}, err
	}
	c := farCell{fleet: f}
	if err = f.exec(ctx, `UPDATE relay_rehome_control SET max_open = $1`, assignment.MaxCapacity); err == nil {
		c.link, err = f.openLink(ctx, env, farRoundTrip, farPoolSize)
	}
	if err != nil {
		f.close()
	}
	return c, err
}

// queue stores count hosts that await a rehome, and returns the first's number.
func (c farCell) queue(ctx context.Context, count int) (first int, err error) {
	if first, err = c.storeHosts(ctx, count, c.cells[:1]); err != nil {
		return 0, err
	}
	return first, c.queueRehomes(ctx, first, count)
}

// commit rehomes stored host n, trying again as a director would.
func (c farCell) commit(ctx context.Context, contender string, n int) error {
	db, host := c.link.senders[contender], storedHost(n)
	committer := rehome.NewCommitter(db, assignment.NewStore(db, unhurried), zerolog.New(os.Stderr).Level(zerolog.WarnLevel))
	attempt := rehome.Attempt{
		V: 1, UserID: host.UserID, RelayHostID: host.HostID,
		SourceCellID: c.cells[0].Cell, SourceCellIncarnation: c.cells[0].Incarnation,
		SourceAssignmentEpoch: 1, SourceGeneration: 1, TargetCellID: c.cells[1+n%2].Cell,
	}
	for start := time.Now(); ; {
		result, err := committer.Commit(ctx, rehome.Request{Attempt: attempt, AttemptID: attempt.ID(), CohortPercent: 100, DirectorSafety: calm()})
		if err != nil || result.Outcome == rehome.Committed {
			return err
		}
		if result.Outcome != rehome.Deferred || time.Since(start) > patience {
			return fmt.Errorf("a rehome ended as %s %s", result.Outcome, result.Reason)
		}
	}
}

// paced starts job(0) to job(count-1) on a schedule, whether or not the earlier
// ones have finished, and waits for them all.
func paced(ctx context.Context, count int, spacing time.Duration, job func(context.Context, int) error) error {
	g, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for i := range count {
		if err := harness.Sleep(ctx, time.Until(start.Add(time.Duration(i)*spacing))); err != nil {
			_ = g.Wait() // its error is the cause in err
			return err
		}
		g.Go(func() error { return job(ctx, i) })
	}
	return g.Wait()
}

func rehomeHold(ctx context.Context, env *harness.Env) ([]harness.Result, error) {
	c, err := startFarCell(ctx, env)
	if err != nil {
		return nil, err
	}
	defer c.close()
	const p50, p99 = oneFlight + " p50", oneFlight + " p99"
	tail := harness.Series{Name: p99}
	contender := func(name, sender string, count int) harness.Contender {
		return harness.Contender{Name: name, Sample: func(ctx context.Context) (float64, error) {
			first, err := c.queue(ctx, count)
			if err != nil {
				return 0, err
			}
			err = paced(ctx, count, holdSpacing, func(ctx context.Context, i int) error { return c.commit(ctx, sender, first+i) })
			holds := c.link.takeHolds()
			if err == nil && len(holds) != count {
				err = fmt.Errorf("%d rehomes recorded %d holds", count, len(holds))
			}
			if sender == oneFlight {
				tail.Samples = append(tail.Samples, harness.Quantile(holds, 0.99))
			}
			return harness.Quantile(holds, 0.5), err
		}}
	}
	series, err := env.Interleave(ctx, "rehome-hold", "ms", []harness.Contender{
		contender(p50, oneFlight, holdsPerRound), contender(stepped, stepped, 1), contender(lockAll, lockAll, 1),
	})
	if err != nil {
		return nil, err
	}
	return []harness.Result{{
		Title: "Rehome hold at 150 ms from the database", Unit: "ms",
		Series:  []harness.Series{series[0], tail, series[1], series[2]},
		Targets: []harness.Target{{Of: p50, Versus: stepped, Limit: 0.01}, {Of: p99, Versus: stepped, Limit: 0.05}},
	}}, c.checkSeats(ctx)
}

func assignBesideRehome(ctx context.Context, env *harness.Env) ([]harness.Result, error) {
	c, err := startFarCell(ctx, env)
	if err != nil {
		return nil, err
	}
	defer c.close()
	const quiet = "no rehome"
	window := assignWindow * env.Duration
	beside := func(sender string) harness.Contender {
		return harness.Contender{Name: sender, Sample: func(ctx context.Context) (float64, error) {
			return c.assignTailBeside(ctx, window, sender)
		}}
	}
	alone := harness.Contender{Name: quiet, Sample: func(ctx context.Context) (float64, error) { return c.assignTail(ctx, window) }}
	if _, err := c.assignTail(ctx, time.Second); err != nil { // warms the director's pool
		return nil, err
	}
	// A p99 of a few milliseconds moves by more than the target allows, so the two
	// that are judged get three samples a round.
	series, err := env.Interleave(ctx, "assign-beside", "ms", []harness.Contender{
		alone, beside(oneFlight), beside(stepped), beside(oneFlight), alone, beside(lockAll), alone, beside(oneFlight),
	})
	if err != nil {
		return nil, err
	}
	return []harness.Result{{
		Title: "Assign p99 while a far cell rehomes without pause", Unit: "ms",
		Series: series, Targets: []harness.Target{{Of: oneFlight, Versus: quiet, Limit: 1.2}},
	}}, c.checkSeats(ctx)
}

// assignTailBeside is assignTail while one rehome follows another. The last
// starts within the window.
func (c farCell) assignTailBeside(ctx context.Context, window time.Duration, sender string) (tail float64, err error) {
	most := int(window/(2*farRoundTrip)) + 1
	first, err := c.queue(ctx, most)
	if err != nil {
		return 0, err
	}
	calls, err := c.prepareNewHosts(ctx, window)
	if err != nil {
		return 0, err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		for i, start := 0, time.Now(); i < most && time.Since(start) < window; i++ {
			if err := c.commit(ctx, sender, first+i); err != nil {
				return err
			}
		}
		return nil
	})
	g.Go(func() (err error) {
		tail, err = tailOf(ctx, calls)
		return err
	})
	err = g.Wait()
	return tail, err
}

// assignTail is the p99 of the time that new hosts take to get a near cell.
func (c farCell) assignTail(ctx context.Context, window time.Duration) (float64, error) {
	calls, err := c.prepareNewHosts(ctx, window)
	if err != nil {
		return 0, err
	}
	return tailOf(ctx, calls)
}

func (c farCell) prepareNewHosts(ctx context.Context, window time.Duration) (calls []call, err error) {
	calls = make([]call, window/assignSpacing+1)
	for i := range calls {
		if calls[i], err = c.prepareAssign(ctx, c.newHost()); err != nil {
			return nil, err
		}
	}
	return calls, nil
}

// tailOf makes the calls on a schedule, so that a stall delays every host that
// arrives during it. A refused host asks again, and its time runs on.
func tailOf(ctx context.Context, calls []call) (float64, error) {
	took := make([]float64, len(calls))
	err := paced(ctx, len(calls), assignSpacing, func(ctx context.Context, i int) error {
		for start := time.Now(); ; {
			_, err := calls[i](ctx)
			if took[i] = milliseconds(time.Since(start)); !errors.Is(err, errUnavailable) {
				return err
			}
			if time.Since(start) > patience {
				return errors.Join(errImpatient, err)
			}
			if err := harness.Sleep(ctx, assignRetry); err != nil {
				return err
			}
		}
	})
	return harness.Quantile(took, 0.99), err
}
