package assignment

import (
	"context"
	"maps"
	"sync"
	"time"

	"example.com/relay/internal/pg"
)

const (
	// The backlog is the seats whose hosts have no move yet. While it is empty,
	// nothing walks the cell's seats.
	drainBacklogsSQL = `
		WITH backlogs AS MATERIALIZED (
			SELECT cell_id, c.reserved - (SELECT count(*) FROM (` + leavingSeatsSQL + `) leaving) - (
				SELECT count(*) FROM relay_moves WHERE queue = 'operator' AND source_cell_id COLLATE "C" = b.cell_id) AS size
			FROM relay_cell_admission b JOIN relay_cells c USING (cell_id) JOIN relay_cell_health h USING (cell_id)
			WHERE b.drain_started_at IS NOT NULL AND h.dead_at IS NULL
		)
		SELECT cell_id, false FROM backlogs WHERE size > 0 ORDER BY size DESC, cell_id LIMIT $1`

	listUndrainedSQL = `
		SELECT user_id, host_id FROM relay_seats s
		WHERE cell_id COLLATE "C" = $1
			AND (SELECT queue = 'rehome' FROM relay_moves m WHERE (m.user_id, m.host_id) = (s.user_id, s.host_id)) IS NOT FALSE
			AND (SELECT cell_id = $1 FROM relay_assignments a WHERE (a.user_id, a.host_id) = (s.user_id, s.host_id))
		` + bySeatIndexSQL + ` LIMIT $2`

	queueDrainsSQL = `
		SELECT count(*) FILTER (WHERE relay_queue_drain(user_id, host_id, $1))
		FROM unnest($2::text[], $3::text[]) AS listed (user_id, host_id)`

	undrainedPerListing = MaxCapacity / 5
	drainFlightsPerStep = 4
	listingLife         = time.Minute
)

// undrained keeps, between runs of the sweep, the hosts that it has listed and
// not yet queued. Listing passes over every host already queued, so to do it for
// each batch would cost the square of a cell's seats. A stale list is harmless:
// each host is checked again under its lock.
type undrained struct {
	mu       sync.Mutex
	listings map[CellID]listing
}

type listing struct {
	hosts  []Host
	readAt time.Time
}

func (u *undrained) take(cell CellID) listing {
	u.mu.Lock()
	defer u.mu.Unlock()
	l := u.listings[cell]
	delete(u.listings, cell)
	return l
}

func (u *undrained) keep(cell CellID, l listing) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(l.hosts) > 0 {
		u.listings[cell] = l
	}
}

func (u *undrained) forgetOld() {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.listings, func(_ CellID, l listing) bool { return time.Since(l.readAt) > listingLife })
}

// SweepDrains queues a move for each host that is still on a draining cell,
// and returns how many it queued.
func (s *Store) SweepDrains(ctx context.Context, budget Budget) (int, error) {
	s.drains.forgetOld()
	return s.worstFirst(ctx, func(f *pg.Flight, onRow func(pg.Row) error) {
		f.Query(onRow, drainBacklogsSQL, budget.Cells)
	}, func(b backlog) (int, error) { return s.queueDrains(ctx, b.cell, budget.Rows) })
}

// queueDrains queues up to limit hosts. It passes over listed hosts that have
// left, for a few flights, and lists the cell at most once.
func (s *Store) queueDrains(ctx context.Context, cell CellID, limit int) (queued int, err error) {
	l := s.drains.take(cell)
	defer func() { s.drains.keep(cell, l) }()
	listed := false
	for flights := 0; queued < limit && flights < drainFlightsPerStep; flights++ {
		if len(l.hosts) == 0 && !listed {
			listed = true
			l, err = s.listUndrained(ctx, cell)
		}
		if err != nil || len(l.hosts) == 0 {
			break
		}
		batch := l.hosts[:min(len(l.hosts), limit-queued)]
		users, ids := hostColumns(batch, func(h Host) Host { return h })
		var n int
		f := pg.NewFlight("queue-drain", pg.Background)
		f.Query(pg.Into(&n), queueDrainsSQL, cell, users, ids)
		if err = s.db.Send(ctx, f); err == nil {
			queued, l.hosts = queued+n, l.hosts[len(batch):]
		}
	}
	return queued, err
}

func (s *Store) listUndrained(ctx context.Context, cell CellID) (listing, error) {
	l := listing{readAt: time.Now()}
	f := pg.NewFlight("list-undrained", pg.Background)
	f.Exec(byIndexSQL)
	f.Query(collect(&l.hosts, func(h *Host) []any { return []any{&h.UserID, &h.HostID} }), listUndrainedSQL, cell, undrainedPerListing)
	err := s.db.Send(ctx, f)
	return l, err
}
