package assignment

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"example.com/relay/holdsamples"
	"example.com/relay/internal/pg"
)

// Claim is a proven control taking its host's seat.
type Claim struct {
	Host        Host
	Cell        CellID
	Incarnation uuid.UUID
	// Number rises with each claim of the incarnation. The cell picks it, so
	// that it can release a claim whose reply was lost.
	Number     int64
	Epoch      int64
	Generation int64
	// Rehomable says that the control advertised idle rehome.
	Rehomable bool
}

const (
	requireAssignedSQL = `
		SELECT relay_require(EXISTS (
				SELECT FROM relay_assignments WHERE user_id = $1 AND host_id = $2 AND cell_id = $3 AND epoch = $4
					AND (released_by = $5 AND released_claim >= $8) IS NOT TRUE), $6),
			relay_require(EXISTS (SELECT FROM relay_cell_heartbeats WHERE cell_id = $3 AND incarnation = $5), $7)`

	// Another claim may have made the seat since this one found none.
	retakeSeatSQL = `
		WITH added AS (
			INSERT INTO relay_seats (user_id, host_id, cell_id, lapses_at) VALUES ($1, $2, $3, now())
			ON CONFLICT DO NOTHING RETURNING 1
		)
		SELECT set_config('relay.seats', count(*)::text, true) FROM added`

	// A claim that arrives after a later one changes nothing.
	claimSeatSQL = `
		WITH claimed AS (
			UPDATE relay_seats SET
				lapses_at = NULL, incarnation = $4, claim = $5, generation = $6, rehomable = $7, claimed_at = now()
			WHERE user_id = $1 AND host_id = $2 AND cell_id = $3 AND (incarnation = $4 AND claim > $5) IS NOT TRUE
		)
		SELECT relay_require(EXISTS (SELECT FROM relay_seats WHERE user_id = $1 AND host_id = $2 AND cell_id = $3), $8)`

	registerMoveSQL = `
		UPDATE relay_moves SET state = 'registered', entered_at = now()
		WHERE user_id = $1 AND host_id = $2 AND state = 'registering'`

	completeMoveSQL = `
		SELECT relay_end_move(user_id, host_id, 'completed', NULL) FROM relay_moves m
		WHERE user_id = $1 AND host_id = $2 AND state = 'registered' AND NOT EXISTS (
			SELECT FROM relay_seats s WHERE (s.user_id, s.host_id, s.cell_id) = (m.user_id, m.host_id, m.source_cell_id))`

	requireNotDeadSQL = `SELECT relay_require(dead_at IS NULL, $2) FROM relay_cell_health WHERE cell_id = $1`
)

// ClaimSeat checks that the host is assigned to the cell at exactly this epoch,
// and marks its seat connected. That is one round trip and no cell row, unless
// the seat has lapsed and must be reserved again. It fails with ErrNotAssigned
// when the host has to ask a director.
func (s *Store) ClaimSeat(ctx context.Context, c Claim) error {
	err := s.db.Send(ctx, s.claimFlight(c, false))
	if !errors.Is(err, ErrNoSeat) {
		return err
	}
	f := s.claimFlight(c, true)
	f.Exec(requireNotDeadSQL, c.Cell, ErrNotAssigned)
	f.Hold(holdsamples.SeatClaim, reserveSQL, c.Cell, states(General, MigrationOnly, ExistingOnly), RebindReserve, ErrNotAssigned)
	return s.db.Send(ctx, f)
}

func (s *Store) claimFlight(c Claim, grant bool) *pg.Flight {
	user, id := c.Host.UserID, c.Host.HostID
	f := pg.NewFlight("claim-seat", pg.Request)
	f.Lock(ErrHostBusy, lockHostSQL, user, id)
	f.Exec(requireAssignedSQL, user, id, c.Cell, c.Epoch, c.Incarnation, ErrNotAssigned, ErrReplaced, c.Number)
	if grant {
		f.Exec(retakeSeatSQL, user, id, c.Cell)
	}
	f.Exec(claimSeatSQL, user, id, c.Cell, c.Incarnation, c.Number, c.Generation, c.Rehomable, ErrNoSeat)
	f.Exec(registerMoveSQL, user, id)
	f.Exec(completeMoveSQL, user, id)
	// A decision outlives the seat, so a host that left and came back still moves.
	f.Exec(queueRehomeSQL, user, id)
	return f
}

// HostState is where the database has a host.
type HostState struct {
	Host  Host
	Cell  CellID
	Epoch int64
	// Seated says that the host has a connected seat on the cell that asked.
	Seated bool
}

const readHostsSQL = `
	SELECT h.user_id, h.host_id, coalesce(a.cell_id, ''), coalesce(a.epoch, 0), (
		SELECT claim FROM relay_seats s WHERE (s.user_id, s.host_id, s.cell_id) = (h.user_id, h.host_id, $1)) IS NOT NULL
	FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS h (user_id, host_id, n)
	LEFT JOIN relay_assignments a ON (a.user_id, a.host_id) = (h.user_id, h.host_id)
	ORDER BY h.n`

// ReadHosts returns the state of each host, in order, for a cell that may have
// missed events.
func (s *Store) ReadHosts(ctx context.Context, cell CellID, hosts []Host) ([]HostState, error) {
	users, ids := hostColumns(hosts, func(h Host) Host { return h })
	var found []HostState
	f := pg.NewFlight("read-hosts", pg.Background)
	f.Exec(byIndexSQL)
	f.Query(collect(&found, func(h *HostState) []any {
		return []any{&h.Host.UserID, &h.Host.HostID, &h.Cell, &h.Epoch, &h.Seated}
	}), readHostsSQL, cell, users, ids)
	err := s.db.Send(ctx, f)
	return found, err
}
