package fleettest

import (
	"time"

	"example.com/relay/internal/testkit"
	"example.com/relay/internal/wire"
)

// HostileText is markup and terminal escapes, for any place that shows text.
const HostileText = "<img src=x onerror=document.title='hit'>\x1b[2J\u009b31m\n"

// RehomeWithSlowCommit rehomes a new host from Asia to the US while each such
// COMMIT, with the target's row locked, takes 300 ms. Rehomes that even out
// the US cells stay quick, so that asia-1 has the longest hold.
func (f *Fleet) RehomeWithSlowCommit() {
	f.t.Helper()
	f.Inspect(f.t).Exec(`
		CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM pg_sleep(0.3) FROM relay_moves WHERE move_id = NEW.move_id AND source_cell_id = 'asia-1';
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON relay_rehome_attempts
			INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()`)
	f.EnableRehome()
	host, _ := f.OnlineHost(wire.RegionAsia)
	testkit.Check(f.t, host.ReportRegions(Context(f.t), map[string]time.Duration{wire.RegionUS: time.Millisecond, wire.RegionAsia: time.Second}))
	testkit.Eventually(f.t, "the host to be rehomed", func() bool {
		at, online := host.Placement()
		return online && at.Epoch == 2
	})
}

// AddHostileCell stores a dead cell, a host and a queued move whose every text is
// HostileText. It goes round the store, which refuses such names.
func (f *Fleet) AddHostileCell() {
	f.t.Helper()
	in := f.Inspect(f.t)
	for _, sql := range []string{
		`INSERT INTO relay_cell_admission (cell_id, held) VALUES ($1, true)`,
		`INSERT INTO relay_cell_health (cell_id, dead_at) VALUES ($1, now())`,
		`INSERT INTO relay_cell_heartbeats (cell_id, incarnation, started_at, period, hard_cap, beat_at, well_until, holds)
			VALUES ($1, gen_random_uuid(), now(), '3s', 1000, now(), now(),
				jsonb_build_array(jsonb_build_object('at', now(), 'site', $1::text, 'maxNs', 900000000, 'count', 1)))`,
		`INSERT INTO relay_cells (cell_id, origin, region, capacity, configured_capacity) VALUES ($1, 'http://127.0.0.1:0', $1, 10, 10)`,
		`INSERT INTO relay_assignments (user_id, host_id, cell_id, epoch, reason) VALUES ($1, 'AAAAAAAAAAAAAAAA', $1, 1, $1)`,
		`INSERT INTO relay_moves (user_id, host_id, kind, source_cell_id, source_epoch, cause) VALUES ($1, 'AAAAAAAAAAAAAAAA', 'manual', $1, 1, $1)`,
		`SELECT relay_append_event('user-removed', $1, NULL, $1, '{}')`,
	} {
		in.Exec(sql, HostileText)
	}
}
