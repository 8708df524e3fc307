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
	// A seat is re-checked as it is deleted, under its host's lock. The freed
	// hosts go in relay.hosts for the statements that follow. The result is the
	// positions of the hosts that were locked by somebody else.
	freeSeatsSQL = `
		WITH asked AS (
			SELECT * FROM unnest($2::text[], $3::text[], $4::uuid[], $5::bigint[])
				WITH ORDINALITY AS r (user_id, host_id, incarnation, claim, n)
		), locked AS (
			SELECT asked.* FROM asked JOIN relay_assignments a ON (a.user_id, a.host_id) = (asked.user_id, asked.host_id)
			FOR UPDATE OF a SKIP LOCKED
		), freed AS (
			DELETE FROM relay_seats s USING locked r
			WHERE (s.user_id, s.host_id, s.cell_id) = (r.user_id, r.host_id, $1)
				AND ($6 OR s.incarnation = r.incarnation AND s.claim <= r.claim OR s.lapses_at <= now())
			RETURNING s.user_id, s.host_id
		)
		SELECT count(*), set_config('relay.hosts', coalesce(jsonb_agg(freed), '[]')::text, true) IS NULL,
			ARRAY (SELECT n FROM asked WHERE n NOT IN (SELECT n FROM locked)
				AND EXISTS (SELECT FROM relay_assignments a WHERE (a.user_id, a.host_id) = (asked.user_id, asked.host_id)))
		FROM freed`

	stashedHostsSQL = `jsonb_to_recordset(current_setting('relay.hosts')::jsonb) AS h (user_id text, host_id text)`

	endMovesOfFreedSQL = `
		SELECT relay_end_move(m.user_id, m.host_id,
			CASE WHEN m.source_cell_id = $1 AND m.state = 'registered' THEN 'completed' ELSE 'aborted' END,
			CASE WHEN m.state = 'queued' THEN 'host-left'
				WHEN m.source_cell_id = $1 THEN NULL
				WHEN $2 THEN 'target-dead' ELSE 'target-seat-lapsed' END)
		FROM ` + stashedHostsSQL + ` JOIN relay_moves m ON (m.user_id, m.host_id) = (h.user_id, h.host_id)
		WHERE m.source_cell_id = $1 AND m.state <> 'registering'
			OR m.target_cell_id = $1 AND (m.state = 'registering' OR m.state = 'registered' AND $2)`

	markUnseatedSQL = `
		UPDATE relay_assignments a SET seated_at = now()
		FROM ` + stashedHostsSQL + ` WHERE (a.user_id, a.host_id) = (h.user_id, h.host_id)`

	unreserveSQL = `
		WITH cell AS (
			SELECT cell_id FROM relay_cells
			WHERE cell_id = $1 AND current_setting('relay.hosts') <> '[]'
			FOR UPDATE NOWAIT
		)
		UPDATE relay_cells c SET reserved = c.reserved - jsonb_array_length(current_setting('relay.hosts')::jsonb)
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
	f.Query(pg.Into(&freed, nil, &skipped), freeSeatsSQL, cell, users, ids, incarnations, numbers, dead)
	f.Exec(endMovesOfFreedSQL, cell, dead)
	f.Exec(markUnseatedSQL)
	f.Hold(holdsamples.SeatRelease, unreserveSQL, cell)
	err = s.db.Send(ctx, f)
	return freed, skipped, err
}
