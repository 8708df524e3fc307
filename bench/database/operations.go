package database

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"example.com/relay/assignment"
	"example.com/relay/internal/admin"
	"example.com/relay/internal/credential"
	"example.com/relay/internal/feed"
	"example.com/relay/rehome"
)

// operation is something whose cost the scale row follows.
type operation struct {
	title string
	// perCell means that it reads every cell, and may grow with them.
	perCell bool
	// prepare returns the part that is timed.
	prepare func(ctx context.Context, f *fleet) (timed func() error, err error)
}

var operations = []operation{
	{"Assign, returning host", false, func(ctx context.Context, f *fleet) (func() error, error) {
		return timedAssign(ctx, f, storedHost(f.seatedHost()))
	}},
	{"Assign, new host", false, func(ctx context.Context, f *fleet) (func() error, error) {
		return timedAssign(ctx, f, f.newHost())
	}},
	{"Claim", false, timedClaim},
	{"Seat and drain sweeps, idle", false, timedIdleSweeps},
	{"Prunes, idle", false, timedPrunes},
	{"Sweep of 100 lapsed seats", false, timedSeatSweep},
	{"Status", true, timedStatus},
	{"Liveness verdict", true, timedVerdict},
}

// The director's budget for a sweep.
var sweepBudget = assignment.Budget{Cells: 4, Rows: 1000}

// seatedHost picks from the lower half; the upper half loses seats to the sweep.
func (f *fleet) seatedHost() int { return rand.IntN(f.stored / 2) }

func timedAssign(ctx context.Context, f *fleet, host assignment.Host) (func() error, error) {
	assign, err := f.prepareAssign(ctx, host)
	return func() error {
		_, err := assign(ctx)
		return err
	}, err
}

func timedClaim(ctx context.Context, f *fleet) (func() error, error) {
	n := f.seatedHost()
	cell := f.cells[n%len(f.cells)]
	claim := assignment.Claim{
		Host: storedHost(n), Cell: cell.Cell, Incarnation: cell.Incarnation, Number: time.Now().UnixMicro(), Epoch: 1, Generation: 2,
	}
	return func() error { return f.store.ClaimSeat(ctx, claim) }, nil
}

// timedIdleSweeps runs the two sweeps that a director runs every second. They
// are timed apart from the prunes, whose fixed cost would hide their growth.
func timedIdleSweeps(ctx context.Context, f *fleet) (func() error, error) {
	return func() error {
		_, seatsErr := f.store.SweepSeats(ctx, sweepBudget)
		_, drainsErr := f.store.SweepDrains(ctx, sweepBudget)
		return errors.Join(seatsErr, drainsErr)
	}, nil
}

// timedPrunes runs the sweeps that a director runs every minute.
func timedPrunes(ctx context.Context, f *fleet) (func() error, error) {
	const retention = 7 * 24 * time.Hour
	credentials, rehomes := credential.NewStore(f.db, credential.Config{}), rehome.NewStore(f.db, f.store)
	return func() error {
		_, credentialsErr := credentials.Sweep(ctx, sweepBudget.Rows)
		_, feedErr := feed.Prune(ctx, f.db, feed.Config{}, sweepBudget.Rows)
		_, historyErr := f.store.PruneHistory(ctx, retention, sweepBudget.Rows)
		_, attemptsErr := rehomes.PruneAttempts(ctx, retention, sweepBudget.Rows)
		return errors.Join(credentialsErr, feedErr, historyErr, attemptsErr)
	}, nil
}

// A host that an earlier sample swept gets its seat back. xmax is 0 in a new row.
const lapseSeatsSQL = `
	WITH lapsed AS (
		INSERT INTO relay_seats (user_id, host_id, cell_id, lapses_at)
		SELECT ` + storedHostSQL + `, $1, now() FROM unnest($2::integer[]) n
		ON CONFLICT (user_id, host_id, cell_id) DO UPDATE SET lapses_at = now(), incarnation = NULL, claim = NULL
		RETURNING xmax = 0 AS added
	)
	UPDATE relay_cells SET reserved = reserved + (SELECT count(*) FROM lapsed WHERE added) WHERE cell_id = $1`

func timedSeatSweep(ctx context.Context, f *fleet) (func() error, error) {
	cells := len(f.cells)
	cell, half := rand.IntN(cells), f.stored/2/cells
	var hosts []int
	for _, i := range rand.Perm(half - 1)[:min(100, half-1)] {
		hosts = append(hosts, (half+1+i)*cells+cell)
	}
	return func() error {
		freed, err := f.store.SweepSeats(ctx, sweepBudget)
		if err == nil && freed != len(hosts) {
			err = fmt.Errorf("freed %d of %d lapsed seats", freed, len(hosts))
		}
		return err
	}, f.exec(ctx, lapseSeatsSQL, f.cells[cell].Cell, hosts)
}

// timedStatus makes the two calls of `relay status`. It waits for a fresh answer,
// since a stale one reads nothing.
func timedStatus(ctx context.Context, f *fleet) (func() error, error) {
	bearer, err := f.AdminToken()
	status := f.prepare(http.MethodGet, admin.Prefix+"/fleet", bearer, nil)
	seats := f.prepare(http.MethodGet, admin.Prefix+"/seats?sample=true", bearer, nil)
	return func() error {
		if _, err := seats(ctx); err != nil {
			return err
		}
		for start := time.Now(); time.Since(start) < patience; time.Sleep(10 * time.Millisecond) {
			if reply, err := status(ctx); err != nil || bytes.Contains(reply, []byte(`"stale":false`)) {
				return err
			}
		}
		return errImpatient
	}, err
}

// timedVerdict records a sixth of the cells as reached, as each of a director's does.
func timedVerdict(ctx context.Context, f *fleet) (func() error, error) {
	var probes assignment.Probes
	for _, i := range rand.Perm(len(f.cells))[:len(f.cells)/6] {
		probes.Reached = append(probes.Reached, f.cells[i].Cell)
	}
	return func() error {
		_, err := f.store.Judge(ctx, probes)
		return err
	}, nil
}
