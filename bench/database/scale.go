package database

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/relay/assignment"
	"example.com/relay/bench/harness"
)

const (
	fewCells, manyCells = 20, 200

	minStoredHosts = 50_000
	maxStoredHosts = fewCells * assignment.MaxCapacity * 3 / 4
	// queuedMoves is the same in every fleet: status counts moves exactly, so
	// its cost follows them.
	queuedMoves = 500
	growthLimit = 1.5
)

// One host in ten has a device, a move in the history and its event.
const storePastSQL = `
	WITH hosts (user_id, host_id, n) AS (
		SELECT ` + storedHostSQL + `, n FROM generate_series(0, $1::integer - 1, 10) n
	), devices AS (
		INSERT INTO relay_devices (user_id, host_id, device_id, version, current_hash, expires_at)
		SELECT user_id, host_id, 'device', 1, rpad(md5(host_id), 43, 'A'), now() + interval '30 days' + n * interval '1 ms' FROM hosts
	), moves AS (
		INSERT INTO relay_move_history (move_id, user_id, host_id, kind, state, source_cell_id, target_cell_id, created_at)
		SELECT gen_random_uuid(), user_id, host_id, 'drain', 'completed', 'cell-001', 'cell-000', now() FROM hosts
	), events AS (
		INSERT INTO relay_events
		SELECT nextval('relay_event_positions'), 'epoch-changed', user_id, host_id, 'cell-001',
			'{"targetCellId": "cell-000", "epoch": 1, "reason": "drain", "graceMs": 0}', now() FROM hosts
		RETURNING position
	)
	UPDATE relay_feed_marks SET settled = (SELECT max(position) FROM events)`

func startStoredFleet(ctx context.Context, env *harness.Env, hosts, cells int) (*fleet, error) {
	env.Logf("scale: storing %d hosts on %d cells", hosts, cells)
	f, err := startFleet(ctx, env, 0, slices.Repeat([]string{nearRegion}, cells))
	if err != nil {
		return nil, err
	}
	if err := f.fill(ctx, hosts); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *fleet) fill(ctx context.Context, hosts int) error {
	if err := f.exec(ctx, `SET work_mem = '256MB'`); err != nil {
		return err
	}
	if _, err := f.storeHosts(ctx, hosts, f.cells); err != nil {
		return err
	}
	if err := f.queueRehomes(ctx, 0, queuedMoves); err != nil {
		return err
	}
	if err := f.exec(ctx, storePastSQL, hosts); err != nil {
		return err
	}
	// Or the server would do both by itself, in the middle of a sample.
	if err := f.exec(ctx, `VACUUM ANALYZE`); err != nil {
		return err
	}
	return f.exec(ctx, `CHECKPOINT`)
}

const readFilesSQL = `
	SELECT count(pg_read_binary_file(pg_relation_filepath(oid), start, 1 << 20))
	FROM pg_class, generate_series(0, least(pg_relation_size(oid), 1 << 30) - 1, 1 << 20) start
	WHERE relname LIKE 'relay\_%'`

// warmFiles brings the tables into the kernel's cache, as they are on a server
// in use. A virtual machine may drop the pages of whichever fleet was filled
// first, and that one would be timed on its disk.
func (f *fleet) warmFiles(ctx context.Context) error { return f.exec(ctx, readFilesSQL) }

// scale grows the hosts and then the cells, so that each one's share shows.
func (cfg Config) scale(ctx context.Context, env *harness.Env) (results []harness.Result, err error) {
	var fleets []*fleet
	var names []string
	defer func() {
		for _, f := range fleets {
			f.close()
		}
	}()
	for _, size := range []struct{ hosts, cells int }{
		{cfg.StoredHosts / 10, fewCells}, {cfg.StoredHosts, fewCells}, {cfg.StoredHosts, manyCells},
	} {
		f, err := startStoredFleet(ctx, env, size.hosts, size.cells)
		if err != nil {
			return nil, err
		}
		fleets, names = append(fleets, f), append(names, fmt.Sprintf("%dk hosts, %d cells", size.hosts/1000, size.cells))
	}
	for _, op := range operations {
		var contenders []harness.Contender
		for i, f := range fleets {
			if err := f.warmFiles(ctx); err != nil {
				return results, err
			}
			contenders = append(contenders, harness.Contender{Name: names[i], Sample: func(ctx context.Context) (float64, error) {
				return op.median(ctx, f, env.Duration/4)
			}})
		}
		result := harness.Result{Title: op.title, Unit: "ms"}
		if result.Series, err = env.Interleave(ctx, "scale, "+op.title, "ms", contenders); err != nil {
			return results, err
		}
		result.Targets = []harness.Target{{Of: names[1], Versus: names[0], Limit: growthLimit}}
		if !op.perCell {
			result.Targets = append(result.Targets, harness.Target{Of: names[2], Versus: names[0], Limit: growthLimit})
		}
		results = append(results, result)
	}
	for _, f := range fleets {
		if err := f.checkSeats(ctx); err != nil {
			return results, err
		}
	}
	return results, nil
}

// median times op for about length, one call after another.
func (op operation) median(ctx context.Context, f *fleet, length time.Duration) (float64, error) {
	const fewest = 5
	var took []float64
	for begun := time.Now(); len(took) < fewest || time.Since(begun) < length; {
		timed, err := op.prepare(ctx, f)
		if err != nil {
			return 0, err
		}
		start := time.Now()
		if err := timed(); err != nil {
			return 0, err
		}
		took = append(took, milliseconds(time.Since(start)))
	}
	return harness.Quantile(took, 0.5), nil
}
