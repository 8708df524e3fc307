package rehome

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/relay/holdsamples"
	"example.com/relay/internal/pg"
	"example.com/relay/internal/pgtest"
	"example.com/relay/internal/telemetry"
)

// BenchmarkCommitAt150ms compares the commit with the same statements sent one
// at a time, from a cell 150 ms from a database with durable commits. Holds are
// by the database's clock. Run it with -benchtime 100x.
func BenchmarkCommitAt150ms(b *testing.B) {
	const roundTrip, steppedRuns = 150 * time.Millisecond, 3
	db, _ := pgtest.Private(b)
	f := fleetOn(b, db)
	if got := value[string](f, `SELECT current_setting('fsync') || current_setting('synchronous_commit')`); got != "onon" {
		b.Fatalf("commits are not durable: %s", got)
	}
	url, proxy := db.Proxied(b)
	var holds, totals []time.Duration
	metrics := telemetry.New(telemetry.Identity{})
	metrics.Holds.OnHold = func(_ holdsamples.Site, held time.Duration) { holds = append(holds, held) }
	pool := pgtest.Open(b, pg.Config{URL: url, Metrics: metrics})
	conn, err := pgx.Connect(b.Context(), url)
	f.check(err)
	defer conn.Close(b.Context())
	_, err = NewStore(pool, nil).Status(b.Context()) // connects
	f.check(err)
	proxy.SetDelay(roundTrip)

	commit := func(db pg.Sender) {
		req := f.queue()
		f.openBudget()
		start := time.Now()
		f.want(db, req, committed)
		totals = append(totals, time.Since(start))
	}
	for range steppedRuns {
		commit(senderFunc(func(ctx context.Context, flight *pg.Flight) error {
			if flight.Name() != "rehome-commit" {
				return pool.Send(ctx, flight)
			}
			held, err := statementAtATime(ctx, conn, flight)
			holds = append(holds, held)
			return err
		}))
	}
	steppedHold, steppedTotal := percentileMs(holds, 50), percentileMs(totals, 50)
	holds, totals = nil, nil
	for b.Loop() {
		commit(pool)
	}
	b.ReportMetric(0, "ns/op") // it would include the set-up of each host
	b.ReportMetric(percentileMs(holds, 50), "hold-p50-ms")
	b.ReportMetric(percentileMs(holds, 99), "hold-p99-ms")
	b.ReportMetric(percentileMs(totals, 50), "rehome-p50-ms")
	b.ReportMetric(steppedHold, "stepped-hold-p50-ms")
	b.ReportMetric(steppedTotal, "stepped-rehome-p50-ms")
	b.ReportMetric(steppedHold/percentileMs(holds, 50), "stepped/hold-p50")
	b.ReportMetric(steppedHold/percentileMs(holds, 99), "stepped/hold-p99")
}

// statementAtATime spends a round trip on each statement of a flight, and
// returns the hold of its last.
func statementAtATime(ctx context.Context, conn *pgx.Conn, flight *pg.Flight) (time.Duration, error) {
	if _, err := conn.Exec(ctx, "BEGIN"); err != nil {
		return 0, err
	}
	var lockedAt, committedAt time.Time
	for _, s := range flight.Statements() {
		args := append([]any{pgx.QueryExecModeSimpleProtocol}, s.Args...)
		var err error
		if s.Site == "" {
			_, err = conn.Exec(ctx, s.SQL, args...)
		} else {
			err = conn.QueryRow(ctx, s.SQL, args...).Scan(&lockedAt)
		}
		if err != nil {
			return 0, err
		}
	}
	// One message, so that reading the clock adds no round trip to the hold.
	results, err := conn.PgConn().Exec(ctx, "COMMIT; SELECT clock_timestamp()").ReadAll()
	if err != nil {
		return 0, err
	}
	clock := results[1]
	err = pgx.ScanRow(conn.TypeMap(), clock.FieldDescriptions, clock.Rows[0], &committedAt)
	return committedAt.Sub(lockedAt), err
}

func percentileMs(samples []time.Duration, percent float64) float64 {
	rank := int(math.Ceil(float64(len(samples)) * percent / 100))
	return float64(slices.Sorted(slices.Values(samples))[rank-1]) / float64(time.Millisecond)
}
