package rehome

import (
	"context"
	"fmt"
	"time"

	"example.com/relay/assignment"
	"example.com/relay/internal/pg"
)

const previewSQL = `SELECT ` + standingSQL + `, count(*) FROM ` + hostTablesSQL + ` GROUP BY 1, 2, 3, 4`

// Preview counts every host under the first thing that keeps it from being
// rehomed, or under "eligible:<from>-to-<to>". It changes nothing, and does not
// ask whether rehome is enabled. Its cost grows with the number of hosts.
func (s *Store) Preview(ctx context.Context, director assignment.Safety) (map[string]int64, error) {
	groups := map[standing]int64{}
	f := pg.NewFlight("preview-rehome", pg.Background)
	f.Query(func(row pg.Row) error {
		var host standing
		var hosts int64
		err := row.Scan(&host.obstacle, &host.cell, &host.wanted, &host.supported, &hosts)
		groups[host] = hosts
		return err
	}, previewSQL)
	fleet, err := s.read(ctx, f)
	if err != nil {
		return nil, err
	}
	unsafe := FleetCheck(fleet.cells, director) != ""
	counts := map[string]int64{}
	for host, hosts := range groups {
		source, _ := fleet.cells.Find(host.cell)
		switch _, blocked := fleet.route(host); {
		case blocked != noObstacle:
			counts[string(blocked)] += hosts
		case unsafe:
			counts[string(fleetUnsafe)] += hosts
		case fleet.Open >= fleet.MaxOpen:
			counts[string(tooManyOpen)] += hosts
		default:
			counts[fmt.Sprintf("eligible:%s-to-%s", source.Region, host.wanted)] += hosts
		}
	}
	return counts, nil
}

// OutcomeRow counts the started rehomes between two cells that are in one state.
type OutcomeRow struct {
	SourceCellID assignment.CellID    `json:"sourceCellId"`
	TargetCellID assignment.CellID    `json:"targetCellId"`
	State        assignment.MoveState `json:"state"`
	Count        int64                `json:"count"`
	// OldestOpenMs is 0 for states that have ended.
	OldestOpenMs int64 `json:"oldestOpenMs"`
}

const outcomesSQL = `
	SELECT source_cell_id, target_cell_id, state, count(*), (extract(epoch FROM now() - min(entered_at)) * 1000)::bigint
	FROM relay_moves WHERE kind = 'rehome' AND state <> 'queued' GROUP BY 1, 2, 3
	UNION ALL
	SELECT source_cell_id, target_cell_id, state, count(*), 0
	FROM relay_move_history WHERE kind = 'rehome' AND target_cell_id IS NOT NULL GROUP BY 1, 2, 3
	ORDER BY 1, 2, 3`

// Outcomes reports on the rehomes that started within the history's retention.
func (s *Store) Outcomes(ctx context.Context) ([]OutcomeRow, error) {
	rows := []OutcomeRow{}
	f := pg.NewFlight("read-rehome-outcomes", pg.Background)
	f.Query(func(row pg.Row) error {
		var o OutcomeRow
		err := row.Scan(&o.SourceCellID, &o.TargetCellID, &o.State, &o.Count, &o.OldestOpenMs)
		rows = append(rows, o)
		return err
	}, outcomesSQL)
	err := s.db.Send(ctx, f)
	return rows, err
}

const pruneAttemptsSQL = `
	WITH pruned AS (
		DELETE FROM relay_rehome_attempts WHERE attempt_id = ANY (ARRAY (
			SELECT attempt_id FROM relay_rehome_attempts WHERE committed_at < now() - $1::interval
			ORDER BY committed_at LIMIT $2))
		RETURNING 1
	)
	SELECT count(*) FROM pruned`

// PruneAttempts deletes up to limit attempts that committed longer than retention ago.
func (s *Store) PruneAttempts(ctx context.Context, retention time.Duration, limit int) (pruned int, err error) {
	f := pg.NewFlight("prune-rehome-attempts", pg.Background)
	f.Query(pg.Into(&pruned), pruneAttemptsSQL, retention, limit)
	err = s.db.Send(ctx, f)
	return pruned, err
}
