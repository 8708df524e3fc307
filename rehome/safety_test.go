package rehome

import (
	"slices"
	"testing"
	"time"

	"example.com/relay/assignment"
)

type cellEdit = func(*assignment.Cell)

func cellWith(edits ...cellEdit) assignment.Cell {
	c := assignment.Cell{Enabled: true, Admission: assignment.General, Ready: true, Live: true, Safety: calm()}
	for _, edit := range edits {
		edit(&c)
	}
	return c
}

func TestCleanUpToEachLimit(t *testing.T) {
	for name, set := range map[string]func(c *assignment.Cell, over int64){
		"age":          func(c *assignment.Cell, over int64) { c.HeartbeatAge = time.Duration(59+over) * time.Second },
		"no snapshot":  func(c *assignment.Cell, over int64) { c.Safety.ObservedAt = 1 - over },
		"recovery":     func(c *assignment.Cell, over int64) { c.Safety.ControlActivityRecoveryFailures = over },
		"SQL failures": func(c *assignment.Cell, over int64) { c.Safety.SQLFailures = 40 + over },
		"waiters":      func(c *assignment.Cell, over int64) { c.Safety.DatabasePoolWaitersMax = 16 + over },
		"wait":         func(c *assignment.Cell, over int64) { c.Safety.DatabasePoolWaitMsMax = float64(250 + over) },
		"reconnects":   func(c *assignment.Cell, over int64) { c.Reserved, c.Safety.Reconnects = 100, 250+over },
		"a large cell": func(c *assignment.Cell, over int64) { c.Reserved, c.Safety.Reconnects = 10_000, 3000+over },
	} {
		for over := range int64(2) {
			if c := cellWith(func(c *assignment.Cell) { set(c, over) }); clean(c) != (over == 0) {
				t.Errorf("%s, %d over the limit: clean = %v", name, over, clean(c))
			}
		}
	}
}

func TestFleetCheck(t *testing.T) {
	silent := func(age time.Duration) cellEdit {
		return func(c *assignment.Cell) { c.HeartbeatAge, c.Late, c.Live = age, true, false }
	}
	unready := func(c *assignment.Cell) { c.Ready, c.Late, c.Live = false, true, false }
	reconnecting := func(c *assignment.Cell) { c.Safety.Reconnects = 251 }
	failing := slices.Repeat(assignment.Inventory{cellWith(func(c *assignment.Cell) { c.Safety.SQLFailures = 50 })}, 5)
	one := func(edits ...cellEdit) assignment.Inventory {
		return assignment.Inventory{cellWith(), cellWith(edits...)}
	}
	for _, row := range []struct {
		name             string
		cells            assignment.Inventory
		directorFailures int64
		want             string
	}{
		{"calm", one(), 0, ""},
		{"reconnects", one(reconnecting), 0, "elevated_reconnects"},
		{"the last words of a cell long gone", one(reconnecting, silent(time.Hour)), 0, ""},
		{"250 failures", failing, 0, ""},
		{"and one of the director's", failing, 1, "sql_failures"},
		{"silent", one(silent(11 * time.Second)), 0, "monitoring_stale"},
		{"silent for 5 minutes", one(silent(5 * time.Minute)), 0, ""},
		{"silent after a drain", one(silent(time.Minute), func(c *assignment.Cell) { c.Admission = assignment.ExistingOnly }), 0, ""},
		{"unready but heard", one(unready), 0, ""},
		{"unready, then silent", one(unready, silent(time.Minute)), 0, "monitoring_stale"},
	} {
		if got := FleetCheck(row.cells, assignment.Safety{SQLFailures: row.directorFailures}); got != row.want {
			t.Errorf("%s: %q, want %q", row.name, got, row.want)
		}
	}
}
