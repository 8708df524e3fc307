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
	// The locked hosts go in relay.locked for the statements that follow. The
	// result is the positions of those that somebody else had locked.
	lockSeatedSQL = `
		WITH asked AS (
			SELECT * FROM unnest($1::text[], $2::text[], $3::uuid[], $4::bigint[])
				WITH ORDINALITY AS r (user_id, host_id, incarnation, claim, n)
		), locked AS (
			SELECT asked.* FROM asked JOIN relay_assignments a ON (a.user_id, a.host_id) = (asked.user_id, asked.host_id)
			FOR UPDATE OF a SKIP LOCKED
		)
		SELECT set_config('relay.locked', coalesce(jsonb_agg(locked), '[]')::text, true) IS NULL,
			ARRAY (SELECT n FROM asked WHERE n NOT IN (SELECT n FROM locked)
				AND EXISTS (SELECT FROM relay_assignments a WHERE (a.user_id, a.host_id) = (asked.user_id, asked.host_id)))
		FROM locked`

	lockedSeatsSQL = `
		jsonb_to_recordset(current_setting('relay.locked')::jsonb) AS r (user_id text, host_id text, incarnation uuid, claim bigint)`

	// The freed hosts go in relay.hosts.
	freeSeatsSQL = `
		WITH freed AS (
			DELETE FROM relay_seats s USING ` + lockedSeatsSQL + `
			WHERE (s.user_id, s.host_id, s.cell_id) = (r.user_id, r.host_id, $1)
				AND ($2 OR s.incarnation = r.incarnation AND s.claim <= r.claim OR s.lapses_at <= now())
			RETURNING s.user_id, s.host_id
		)
		SELECT count(*), set_config('relay.hosts', coalesce(jsonb_agg(freed), '[]')::text, true) IS NULL FROM freed`

	// Only the running incarnation of the host's own cell can have a claim on its way.
	noteReleasesSQL = `
		UPDATE relay_assignments a SET released_by = last.incarnation, released_claim = last.claim
		FROM (
			SELECT user_id, host_id, incarnation, max(claim) AS claim FROM ` + lockedSeatsSQL + `
			WHERE incarnation = (SELECT incarnation FROM relay_cell_heartbeats WHERE cell_id = $1)
			GROUP BY user_id, host_id, incarnation) last
		WHERE (a.user_id, a.host_id, a.cell_id) = (last.user_id, last.host_id, $1)
			AND (a.released_by = last.incarnation AND a.released_claim >= last.claim) IS NOT TRUE`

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

	// A rehome could not be queued while the move that has just ended stood.
	queueOwedRehomesSQL = insertRehomeSQL + `
		JOIN ` + stashedHostsSQL + ` USING (user_id, host_id)
		WHERE a.wanted_region IS NOT NULL
		ON CONFLICT DO NOTHING`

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
	f.Exec(byIndexSQL)
	f.Query(pg.Into(nil, &skipped), lockSeatedSQL, users, ids, incarnations, numbers)
	f.Query(pg.Into(&freed, nil), freeSeatsSQL, cell, dead)
	f.Exec(noteReleasesSQL, cell)
	f.Exec(endMovesOfFreedSQL, cell, dead)
	f.Exec(queueOwedRehomesSQL)
	f.Exec(markUnseatedSQL)
	f.Hold(holdsamples.SeatRelease, unreserveSQL, cell)
	err = s.db.Send(ctx, f)
	return freed, skipped, err
}
