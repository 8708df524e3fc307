package assignment

import (
	"context"

	"github.com/google/uuid"

	"example.com/relay/holdsamples"
	"example.com/relay/internal/pg"
)

// Release gives up a departed host's seat.
type Release struct {
	Host Host
	// Number is the last claim that the cell made for the host. A seat that has
	// been claimed or granted again since is left alone.
	Number int64
}

const (
	// relay.seats tells unreserveSQL how many were freed. The last column is the
	// positions of the hosts that were locked by somebody else.
	freeSeatsSQL = `
		WITH seats AS MATERIALIZED (
			SELECT n, relay_free_seat(user_id, host_id, $1, incarnation, claim, $6) AS fate
			FROM unnest($2::text[], $3::text[], $4::uuid[], $5::bigint[])
				WITH ORDINALITY AS asked (user_id, host_id, incarnation, claim, n)
		)
		SELECT set_config('relay.seats', (count(*) FILTER (WHERE fate = 'freed'))::text, true)::integer,
			array_agg(n) FILTER (WHERE fate = 'busy')
		FROM seats`

	unreserveSQL = `
		WITH cell AS (
			SELECT cell_id FROM relay_cells
			WHERE cell_id = $1 AND current_setting('relay.seats') <> '0'
			FOR UPDATE NOWAIT
		)
		UPDATE relay_cells c SET reserved = c.reserved - current_setting('relay.seats')::integer
		FROM cell WHERE c.cell_id = cell.cell_id
		RETURNING clock_timestamp()`

	// The share lock keeps the mark in place until the seats are gone, so that
	// a cell which comes back finds out which ones it has lost.
	requireDeadSQL = `
		WITH dead AS (SELECT FROM relay_cell_health WHERE cell_id = $1 AND dead_at IS NOT NULL FOR SHARE NOWAIT)
		SELECT relay_require(count(*) = 1, $2) FROM dead`

	errCellRevived pg.Refusal = "cell_revived"
)

// ReleaseSeats frees a batch of seats with one short lock on the cell's row.
// It never waits: it returns the releases whose hosts were busy, and after an
// error the caller sends the whole batch again.
func (s *Store) ReleaseSeats(ctx context.Context, cell CellID, incarnation uuid.UUID, releases []Release) (retry []Release, err error) {
	seats := make([]seatClaim, len(releases))
	for i, r := range releases {
		seats[i] = seatClaim{r, incarnation}
	}
	_, skipped, err := s.freeSeats(ctx, cell, seats, false)
	for _, n := range skipped {
		retry = append(retry, releases[n-1])
	}
	return retry, err
}

// seatClaim identifies a seat by its claim. A lapsed seat needs only the host.
type seatClaim struct {
	Release
	incarnation uuid.UUID
}

func (s *Store) freeSeats(ctx context.Context, cell CellID, seats []seatClaim, dead bool) (freed int, skipped []int, err error) {
	users, ids := hostColumns(seats, func(c seatClaim) Host { return c.Host })
	incarnations, numbers := make([]string, len(seats)), make([]int64, len(seats))
	for i, c := range seats {
		incarnations[i], numbers[i] = c.incarnation.String(), c.Number
	}
	f := pg.NewFlight("free-seats", pg.Background)
	if dead {
		f.Exec(requireDeadSQL, cell, errCellRevived)
	}
	f.Exec(byIndexSQL)
	f.Query(pg.Into(&freed, &skipped), freeSeatsSQL, cell, users, ids, incarnations, numbers, dead)
	f.Hold(holdsamples.SeatRelease, unreserveSQL, cell)
	err = s.db.Send(ctx, f)
	return freed, skipped, err
}
