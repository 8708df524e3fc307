package director

import (
	"testing"
	"time"

	"example.com/relay/assignment"
	"example.com/relay/internal/testkit"
	"example.com/relay/internal/wire"
)

func TestOneProbeIsEnoughToLearnOfACellsOutage(t *testing.T) {
	const limit = time.Hour
	for name, c := range map[string]struct {
		serving    bool
		away, want time.Duration
	}{
		"serving from memory":        {true, time.Minute, time.Minute},
		"past its limit":             {false, 2 * limit, 2 * limit},
		"refusing for another cause": {false, time.Minute, 0},
		"with its database":          {true, 0, 0},
	} {
		d := &Director{monitor: &monitor{cfg: Config{OutageLimit: limit}, links: map[assignment.CellID]*link{}}}
		d.monitor.noteState("us-1", wire.HeldResponse{Serving: c.serving, AwayMs: c.away.Milliseconds()})
		testkit.Equal(t, "the outage of a cell "+name, d.CellOutages()["us-1"].Truncate(time.Minute), c.want)
	}
}
