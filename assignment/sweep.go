package assignment

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/relay/internal/pg"
)

// Budget bounds one run of a sweep.
type Budget struct {
	// Cells is how many cells it visits, worst first.
	Cells int
	// Rows is how many rows it handles for each.
	Rows int
}

// backlog is a cell that a sweep has work on.
type backlog struct {
	cell CellID
	dead bool
}

const (
	// The seats of the cell in b and h that nobody will release: all of a dead
	// cell's, those that lapsed, and those that no host has claimed since a
	// restart. Each branch is one range of relay_seats_by_cell.
	forsakenSeatsSQL = `
		SELECT * FROM relay_seats WHERE cell_id = b.cell_id AND h.dead_at IS NOT NULL
		UNION ALL
		SELECT * FROM relay_seats
		WHERE cell_id = b.cell_id AND h.dead_at IS NULL AND incarnation IS NULL AND lapses_at <= now()
		UNION ALL
		SELECT * FROM relay_seats
		WHERE cell_id = b.cell_id AND h.dead_at IS NULL AND now() - b.started_at > $1::interval AND incarnation < b.incarnation
		UNION ALL
		SELECT * FROM relay_seats
		WHERE cell_id = b.cell_id AND h.dead_at IS NULL AND now() - b.started_at > $1::interval AND incarnation > b.incarnation`

	seatBacklogsSQL = `
		SELECT b.cell_id, h.dead_at IS NOT NULL
		FROM relay_cell_heartbeats b JOIN relay_cell_health h USING (cell_id),
			LATERAL (SELECT count(*) AS size FROM (` + forsakenSeatsSQL + `) seats) backlog
		WHERE size > 0 ORDER BY size DESC, b.cell_id LIMIT $2`

	listForsakenSQL = `
		SELECT s.user_id, s.host_id, coalesce(s.incarnation, b.incarnation), coalesce(s.claim, 0)
		FROM relay_cell_heartbeats b JOIN relay_cell_health h USING (cell_id),
			LATERAL (` + forsakenSeatsSQL + ` LIMIT $3) s
		WHERE b.cell_id = $2`
)

// SweepSeats frees seats that no cell will release, and returns how many.
func (s *Store) SweepSeats(ctx context.Context, budget Budget) (int, error) {
	return s.worstFirst(ctx, func(f *pg.Flight, onRow func(pg.Row) error) {
		f.Query(onRow, seatBacklogsSQL, s.cfg.PendingSeat, budget.Cells)
	}, func(b backlog) (int, error) {
		var seats []seatClaim
		f := pg.NewFlight("list-forsaken-seats", pg.Background)
		f.Query(collect(&seats, func(c *seatClaim) []any {
			return []any{&c.Host.UserID, &c.Host.HostID, &c.incarnation, &c.Number}
		}), listForsakenSQL, s.cfg.PendingSeat, b.cell, budget.Rows)
		if err := s.db.Send(ctx, f); err != nil {
			return 0, err
		}
		freed, _, err := s.freeSeats(ctx, b.cell, seats, b.dead)
		return freed, err
	})
}

const (
	drainBacklogsSQL = `
		SELECT c.cell_id, false
		FROM relay_cells c JOIN relay_cell_admission a USING (cell_id) JOIN relay_cell_health h USING (cell_id),
			LATERAL (SELECT c.reserved - count(*) AS size FROM relay_moves
				WHERE queue = 'operator' AND source_cell_id = c.cell_id AND state = 'queued'
					AND a.drain_started_at IS NOT NULL) backlog
		WHERE a.drain_started_at IS NOT NULL AND h.dead_at IS NULL AND size > 0
		ORDER BY size DESC, c.cell_id LIMIT $1`

	lockUndrainedSQL = `
		WITH hosts AS (
			SELECT a.user_id, a.host_id FROM relay_seats s JOIN relay_assignments a USING (user_id, host_id, cell_id)
			WHERE s.cell_id = $1 AND a.cell_id = $1 AND NOT EXISTS (
				SELECT FROM relay_moves m
				WHERE (m.user_id, m.host_id) = (s.user_id, s.host_id) AND (m.kind <> 'rehome' OR m.state <> 'queued'))
			LIMIT $2 FOR UPDATE OF a SKIP LOCKED
		)
		SELECT set_config('relay.hosts', coalesce(jsonb_agg(hosts), '[]')::text, true) IS NULL FROM hosts`

	replaceRehomesSQL = `
		SELECT relay_end_move(m.user_id, m.host_id, 'aborted', 'replaced')
		FROM ` + stashedHostsSQL + ` JOIN relay_moves m ON (m.user_id, m.host_id) = (h.user_id, h.host_id)
		WHERE m.kind = 'rehome' AND m.state = 'queued'`

	queueDrainSQL = `
		WITH queued AS (
			INSERT INTO relay_moves (user_id, host_id, kind, source_cell_id, source_epoch, grace, ready_at)
			SELECT a.user_id, a.host_id, 'drain', a.cell_id, a.epoch, d.drain_grace, d.drain_started_at + random() * d.drain_pace
			FROM ` + stashedHostsSQL + `
			JOIN relay_assignments a ON (a.user_id, a.host_id) = (h.user_id, h.host_id)
			JOIN relay_cell_admission d ON d.cell_id = a.cell_id AND d.drain_started_at IS NOT NULL
			ON CONFLICT DO NOTHING RETURNING 1
		)
		SELECT count(*) FROM queued`
)

// SweepDrains queues a move for each host that is still on a draining cell,
// and returns how many it queued.
func (s *Store) SweepDrains(ctx context.Context, budget Budget) (int, error) {
	return s.worstFirst(ctx, func(f *pg.Flight, onRow func(pg.Row) error) {
		f.Query(onRow, drainBacklogsSQL, budget.Cells)
	}, func(b backlog) (queued int, err error) {
		f := pg.NewFlight("queue-drain", pg.Background)
		f.Exec(lockUndrainedSQL, b.cell, budget.Rows)
		f.Exec(replaceRehomesSQL)
		f.Query(pg.Into(&queued), queueDrainSQL)
		err = s.db.Send(ctx, f)
		return queued, err
	})
}

// worstFirst visits the cells that rank lists. One that fails does not stop the
// rest, and one that is busy is left for the next run.
func (s *Store) worstFirst(ctx context.Context, rank func(*pg.Flight, func(pg.Row) error), visit func(backlog) (int, error)) (int, error) {
	var backlogs []backlog
	f := pg.NewFlight("rank-backlogs", pg.Background)
	rank(f, collect(&backlogs, func(b *backlog) []any { return []any{&b.cell, &b.dead} }))
	if err := s.db.Send(ctx, f); err != nil {
		return 0, err
	}
	var total int
	var failures []error
	for _, b := range backlogs {
		n, err := visit(b)
		total += n
		if err != nil && !errors.Is(err, pg.ErrRowBusy) && !errors.Is(err, errCellRevived) {
			failures = append(failures, fmt.Errorf("cell %s: %w", b.cell, err))
		}
	}
	return total, errors.Join(failures...)
}

const pruneHistorySQL = `
	WITH pruned AS (
		DELETE FROM relay_move_history WHERE move_id = ANY (ARRAY (
			SELECT move_id FROM relay_move_history WHERE ended_at < now() - $1::interval ORDER BY ended_at LIMIT $2))
		RETURNING 1
	)
	SELECT count(*) FROM pruned`

// PruneHistory deletes up to limit moves that ended longer than retention ago.
func (s *Store) PruneHistory(ctx context.Context, retention time.Duration, limit int) (pruned int, err error) {
	f := pg.NewFlight("prune-move-history", pg.Background)
	f.Query(pg.Into(&pruned), pruneHistorySQL, retention, limit)
	err = s.db.Send(ctx, f)
	return pruned, err
}
