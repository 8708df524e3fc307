package assignment_test

import (
	"context"
	"testing"

	"example.com/relay/assignment"
	"example.com/relay/internal/pg"
)

// rowsReadSQL counts the rows and index entries of the hosts' tables that this
// backend has read and not yet reported.
const rowsReadSQL = `
	SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
	WHERE relname ~ '^relay_(assignments|seats|move)'`

// counting returns a store that adds the rows that each flight reads to reads, by name.
func (f *fleet) counting(reads map[string]int64) *assignment.Store {
	return f.on(senderFunc(func(ctx context.Context, next *pg.Flight) error {
		var before, after int64
		counted := pg.NewFlight(next.Name(), next.Lane())
		counted.Query(pg.Into(&before), rowsReadSQL)
		for _, s := range next.Statements() {
			counted.Query(s.OnRow, s.SQL, s.Args...)
		}
		counted.Query(pg.Into(&after), rowsReadSQL)
		err := f.db.DB.Send(ctx, counted)
		reads[next.Name()] = max(reads[next.Name()], after-before)
		return err
	}))
}

func TestRowsReadDoNotGrowWithTheTables(t *testing.T) {
	t.Parallel()
	const stored, batch = 5000, 50
	for _, statistics := range []string{"missing", "stale", "fresh"} {
		t.Run("statistics "+statistics, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			if statistics == "stale" {
				f.start("old", "europe", stored)
				f.fill("old", stored)
				f.exec(`ANALYZE`)
			}
			f.start("big", "us", 2*stored)
			f.backlog("big", stored)
			f.start("small", "asia", 2*batch)
			f.fill("small", batch)
			f.wait(pendingSeat)
			if statistics == "fresh" {
				f.exec(`ANALYZE`)
			}
			reads := map[string]int64{}
			f.Store = f.counting(reads)

			f.release(f.connect(host(1), "us"))
			f.assign(host(1), "us")
			f.wait(pendingSeat)
			equal(f, "seats swept", f.sweepSeats(everything), 1)

			var hosts []assignment.Host
			var releases []assignment.Release
			var later []assignment.Postponement
			for _, m := range f.claim(f.OperatorQueue(), batch) {
				hosts = append(hosts, m.Host)
				releases = append(releases, assignment.Release{Host: m.Host, Number: 1})
				later = append(later, assignment.Postponement{Move: m, Delay: second})
			}
			f.must(f.Postpone(f.ctx, later...))
			f.must(f.StartMove(f.ctx, later[0].Move))
			_, err := f.ReadHosts(f.ctx, "big", hosts)
			f.must(err)
			_, err = f.ReleaseSeats(f.ctx, "big", f.process("big").Incarnation, releases)
			f.must(err)
			f.drain(assignment.Drain{Cell: "small"})
			equal(f, "drains queued", f.sweepDrains(everything), batch)
			f.admit("small", assignment.General)
			f.markDead("big")
			equal(f, "seats of a dead cell swept", f.sweepSeats(assignment.Budget{Cells: 1, Rows: batch}), batch)
			_, err = f.PruneHistory(f.ctx, 0, batch)
			f.must(err)

			if reads["free-seats"] < batch {
				t.Fatalf("the count misses reads: %v", reads)
			}
			for flight, rows := range reads {
				if rows > 20*batch {
					t.Errorf("%s read %d rows, with %d stored and batches of %d", flight, rows, stored, batch)
				}
			}
		})
	}
}
