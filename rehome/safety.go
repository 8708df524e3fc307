package rehome

import (
	"time"

	"example.com/relay/assignment"
)

const (
	maxSafetyAge        = time.Minute
	maxCellSQLFailures  = 40
	maxFleetSQLFailures = 250
	maxPoolWaiters      = 16
	maxPoolWaitMs       = 250
	minReconnectLimit   = 250
	maxReconnectPercent = 30
	silenceMemory       = 5 * time.Minute
)

// clean judges a snapshot's age by its heartbeat, which is on the database's
// clock, so that a cell's own clock does not matter.
func clean(c assignment.Cell) bool {
	s := c.Safety
	return s.ObservedAt != 0 && c.HeartbeatAge < maxSafetyAge &&
		s.ControlActivityRecoveryFailures == 0 && s.SQLFailures <= maxCellSQLFailures &&
		s.DatabasePoolWaitersMax <= maxPoolWaiters && s.DatabasePoolWaitMsMax <= maxPoolWaitMs &&
		!reconnectsElevated(c)
}

func reconnectsElevated(c assignment.Cell) bool {
	return c.Safety.Reconnects > max(minReconnectLimit, int64(c.Reserved)*maxReconnectPercent/100)
}

// FleetCheck returns why the fleet is too unsettled for rehomes, or "". It is a
// heuristic, so a snapshot will do.
func FleetCheck(cells assignment.Inventory, director assignment.Safety) string {
	failures, silent := director.SQLFailures, false
	for _, c := range cells {
		// An unready cell is never live, so only its heartbeat's age shows silence.
		quiet := c.Ready && c.Late && !c.Live || c.HeartbeatAge >= maxSafetyAge
		wentSilent := quiet && c.HeartbeatAge < silenceMemory
		silent = silent || wentSilent && c.Enabled && c.Admission == assignment.General
		if c.HeartbeatAge >= maxSafetyAge {
			continue
		}
		if reconnectsElevated(c) {
			return "elevated_reconnects"
		}
		failures += c.Safety.SQLFailures
	}
	switch {
	case failures > maxFleetSQLFailures:
		return "sql_failures"
	case silent:
		return "monitoring_stale"
	}
	return ""
}
