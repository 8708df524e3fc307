package telemetry

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"example.com/relay/holdsamples"
)

// line maps each key of a log line, the time aside, to its JSON text.
type line map[string]string

func parseLine(t *testing.T, text []byte) line {
	t.Helper()
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(text, &raw); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	parsed := line{}
	for key, value := range raw {
		parsed[key] = string(value)
	}
	delete(parsed, "time")
	return parsed
}

func logLine(t *testing.T, m *Metrics) line {
	t.Helper()
	var out bytes.Buffer
	m.Log(NewLogger(&out, zerolog.InfoLevel))
	return parseLine(t, out.Bytes())
}

const absent = ""

func (l line) want(t *testing.T, values map[string]string) {
	t.Helper()
	for key, want := range values {
		if l[key] != want {
			t.Errorf("%s = %q, want %q", key, l[key], want)
		}
	}
}

// scrape returns the relay's own samples, each after a newline.
func scrape(t *testing.T, m *Metrics) string {
	t.Helper()
	response := httptest.NewRecorder()
	m.Handler().ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	if response.Code != http.StatusOK {
		t.Fatalf("scrape: %d %s", response.Code, response.Body)
	}
	samples := "\n"
	for sample := range strings.Lines(response.Body.String()) {
		if strings.HasPrefix(sample, "relay_") {
			samples += sample
		}
	}
	return samples
}

func TestWindowsResetWhileTotalsKeepRising(t *testing.T) {
	m := New(Identity{Role: "cell", CellID: "c", Region: "r"})
	m.Controls.Add(3)
	m.SQLQueries.Add(5)
	m.DatabasePoolWaiters.Observe(4)
	m.DatabasePoolWaiters.Observe(2)
	m.ControlClosesByCode.Inc("4408")
	m.Holds.Record(holdsamples.Placement, 1234567*time.Nanosecond)
	m.Holds.Record(holdsamples.RehomeTargetRow, 700*time.Microsecond)
	m.Holds.LockUnavailable()
	for i := 100; i > 0; i-- {
		m.ControlRTT.Observe(time.Duration(i) * time.Millisecond)
	}
	scrape(t, m)
	logLine(t, m).want(t, map[string]string{
		"controls": "3", "sqlQueriesDelta": "5", "databasePoolWaitersMax": "4", "controlClosesByCodeDelta": `{"4408":1}`,
		"cellInventoryHoldMsMax": "1.235", "cellInventoryHolds": "2", "cellInventoryHoldMaxSite": `"placement"`,
		"rehomeTargetRowHoldMsMax": "0.7", "rehomeTargetRowHolds": "1",
		"cellInventoryLockUnavailable": "1", "cellInventoryLockTimeouts": "0",
		"controlRttMsP50": "50", "controlRttMsP95": "95", "controlRttMsMax": "100", "controlRttSamplesDelta": "100",
	})
	m.SQLQueries.Inc()
	logLine(t, m).want(t, map[string]string{
		"controls": "3", "sqlQueriesDelta": "1", "databasePoolWaitersMax": "0", "controlClosesByCodeDelta": "{}",
		"cellInventoryHoldMsMax": "0", "cellInventoryHoldMsP95": "0", "cellInventoryHoldMaxSite": `"none"`,
		"cellInventoryLockUnavailable": "0", "controlRttMsP50": absent, "controlRttMsMax": absent, "controlRttSamplesDelta": "0",
	})
	const labels = `cell_id="c",region="r",role="cell"`
	series := scrape(t, m)
	for _, want := range []string{
		`relay_sql_queries_total{` + labels + `} 6`,
		`relay_cell_inventory_lock_unavailable_total{` + labels + `} 1`,
		`relay_cell_inventory_hold_seconds_bucket{` + labels + `,site="rehome-target-row",le="0.001"} 1`,
		`relay_cell_inventory_hold_seconds_bucket{` + labels + `,site="placement",le="0.001"} 0`,
		`relay_cell_inventory_hold_seconds_count{` + labels + `,site="resize"} 0`,
	} {
		if !strings.Contains(series, want+"\n") {
			t.Errorf("scrape lacks %s", want)
		}
	}
}

func TestUnknownIsNeverZero(t *testing.T) {
	m := New(Identity{})
	logLine(t, m).want(t, map[string]string{"movesQueued": absent, "feedLagMs": absent, "controls": "0"})
	m.MovesQueued.Set(0)
	m.FeedLag.SetFunc(func() (time.Duration, bool) { return 1500 * time.Microsecond, true })
	logLine(t, m).want(t, map[string]string{"movesQueued": "0", "feedLagMs": "1.5"})
	m.MovesQueued.SetUnknown()
	m.FeedLag.SetFunc(func() (time.Duration, bool) { return 0, false })
	logLine(t, m).want(t, map[string]string{"movesQueued": absent, "feedLagMs": absent})
	if series := scrape(t, m); strings.Contains(series, "relay_moves_queued{") || strings.Contains(series, "relay_feed_lag") {
		t.Errorf("an unknown gauge was scraped:%s", series)
	}
}

func TestConcurrentCountsLandInExactlyOneWindow(t *testing.T) {
	const writers, each = 4, 2000
	m := New(Identity{})
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for range each {
				m.Reconnects.Inc()
				m.ControlRTT.Observe(time.Millisecond)
				m.Holds.Record(holdsamples.Placement, time.Millisecond)
			}
		})
	}
	sums := map[string]int{"reconnectsDelta": 0, "controlRttSamplesDelta": 0, "cellInventoryHolds": 0}
	for window := range 20 {
		if window == 19 {
			running.Wait()
		}
		logged := logLine(t, m)
		for key := range sums {
			n, _ := strconv.Atoi(logged[key])
			sums[key] += n
		}
	}
	for key, sum := range sums {
		if sum != writers*each {
			t.Errorf("%s sums to %d, want %d", key, sum, writers*each)
		}
	}
}

func TestHotPathDoesNotAllocate(t *testing.T) {
	m := New(Identity{})
	if allocs := testing.AllocsPerRun(100, func() { m.ForwardedBytes.Add(256); m.QueuedBytes.Add(256) }); allocs != 0 {
		t.Errorf("%v allocations per frame", allocs)
	}
}

func TestMapKeysAreBounded(t *testing.T) {
	m := New(Identity{})
	for i := range 1000 {
		m.RequestedRegions.Inc(fmt.Sprint(i, strings.Repeat("é", 500)))
	}
	m.RequestedRegions.Inc("0" + strings.Repeat("é", 500))
	totals := m.RequestedRegions.Totals()
	if len(totals) != maxKeys+1 || totals[overflowKey] != 1000-maxKeys {
		t.Errorf("%d keys, %d as other", len(totals), totals[overflowKey])
	}
	for key := range totals {
		if len(key) > maxKeyBytes {
			t.Fatalf("key of %d bytes", len(key))
		}
	}
	scrape(t, m) // a key cut inside a character must not fail it
}

func TestHostileTextStaysText(t *testing.T) {
	const hostile = "<b>\"}\n\x1b[2J\u009b\x7f\u202e"
	m := New(Identity{Role: "cell", CellID: hostile, Region: "\xff"})
	m.SelectedRegions.Inc(hostile)
	var out bytes.Buffer
	m.Log(NewLogger(&out, zerolog.InfoLevel))
	if strings.ContainsAny(strings.TrimSuffix(out.String(), "\n"), "\n\x1b\u009b\x7f\u202e") {
		t.Errorf("raw control character in %q", out.String())
	}
	var got struct {
		CellID               string
		SelectedRegionsDelta map[string]int
	}
	if err := json.Unmarshal(out.Bytes(), &got); err != nil || got.CellID != hostile || got.SelectedRegionsDelta[hostile] != 1 {
		t.Errorf("read back %+v, %v", got, err)
	}
	if series := scrape(t, m); !strings.Contains(series, `selected="<b>\"}\n`) {
		t.Errorf("label is not escaped:%s", series)
	}
}

func TestRunPrintsEachPeriodAndAtTheEndAtAnyLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(Identity{})
		var out bytes.Buffer
		ctx, cancel := context.WithTimeout(t.Context(), 75*time.Second)
		defer cancel()
		time.AfterFunc(70*time.Second, m.AuthFailures.Inc)
		m.Run(ctx, NewLogger(&out, zerolog.ErrorLevel), 0)
		lines := bytes.Split(bytes.TrimSpace(out.Bytes()), []byte("\n"))
		if len(lines) != 3 {
			t.Fatalf("%d lines in 75 s, want 3", len(lines))
		}
		parseLine(t, lines[2]).want(t, map[string]string{"authFailuresDelta": "1"})
	})
}

func TestSafetyCoversTheLastMinuteAcrossWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(Identity{})
		check := func(want Safety) {
			t.Helper()
			want.ObservedAt = time.Now().UnixMilli()
			if got := m.Safety(); got != want {
				t.Errorf("Safety = %+v, want %+v", got, want)
			}
		}
		m.SQLFailures.Add(2)
		m.ControlActivityRecoveryFailures.Inc()
		m.DatabasePoolWaiters.Observe(9)
		m.DatabasePoolWait.Observe(300 * time.Millisecond)
		time.Sleep(59 * time.Second)
		logLine(t, m)
		m.SQLFailures.Inc()
		m.Reconnects.Inc()
		m.DatabasePoolWaiting.Set(3)
		check(Safety{
			SQLFailures: 3, Reconnects: 1, ControlActivityRecoveryFailures: 1,
			DatabasePoolWaiting: 3, DatabasePoolWaitersMax: 9, DatabasePoolWaitMsMax: 300,
		})
		time.Sleep(time.Second)
		m.SQLFailures.Inc() // reuses the slot of the first two
		check(Safety{SQLFailures: 2, Reconnects: 1, DatabasePoolWaiting: 3, DatabasePoolWaitersMax: 3})
	})
}

func TestRecentHoldsKeepTenMinutesPerSite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(Identity{})
		for range 3600 {
			time.Sleep(time.Second)
			m.Holds.Record(holdsamples.Placement, time.Millisecond)
			m.Holds.Record(holdsamples.SeatRelease, time.Millisecond)
		}
		m.Holds.Record(holdsamples.Placement, time.Second)
		peaks := m.RecentHolds()
		if len(peaks) != 120 {
			t.Fatalf("%d peaks, want 60 for each of two sites", len(peaks))
		}
		if got := peaks[118]; !got.At.Equal(time.Now()) || got.Site != holdsamples.Placement || got.Max != time.Second || got.Count != 2 {
			t.Errorf("current bucket = %+v", got)
		}
		time.Sleep(holdRetention)
		if peaks := m.RecentHolds(); len(peaks) != 0 {
			t.Errorf("%d peaks outlived the retention", len(peaks))
		}
	})
}

func TestLoggerWritesCloudLoggingKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log := NewLogger(&out, zerolog.InfoLevel)
		log.Debug().Msg("hidden")
		log.Warn().Int("n", 1).Msg("slow")
		log.Log().Msg("plain")
		log.Log().Send()
		const want = `{"severity":"WARNING","time":"2000-01-01T00:00:00.000Z","n":1,"message":"slow"}
{"severity":"DEFAULT","time":"2000-01-01T00:00:00.000Z","message":"plain"}
{"severity":"DEFAULT","time":"2000-01-01T00:00:00.000Z"}
`
		if out.String() != want {
			t.Errorf("got\n%swant\n%s", out.String(), want)
		}
	})
}
