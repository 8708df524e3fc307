package datapath

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"example.com/relay/bench/harness"
	"example.com/relay/internal/wire"
)

const (
	crowded = "with idle hosts"
	alone   = "with none"

	// longestFreeze is under the time at which a director doubts a silent cell.
	longestFreeze = time.Second
	pongsMetric   = "relay_control_rtt_seconds_count"
)

// compareLatency sets the cell of the idle hosts beside an empty one. The two
// share a core, so the one whose turn it is not is frozen meanwhile.
func (r *run) compareLatency(ctx context.Context, full *fleet) (results []harness.Result, err error) {
	var open closers
	defer open.close()
	empty, err := r.startFleet(ctx, &open, false)
	if err != nil {
		return nil, err
	}
	lone := pingPong
	lone.pairs = 1
	for _, load := range []struct {
		title    string
		workload workload
	}{{"64 pairs", pingPong}, {"1 pair", lone}} {
		result := harness.Result{
			Title:   fmt.Sprintf("%s, 256 B ping-pong, beside %d idle hosts", load.title, r.IdleHosts),
			Unit:    "p99 round trip in µs",
			Targets: []harness.Target{{Of: crowded, Versus: alone, Limit: 1.5}},
		}
		result.Series, err = r.Interleave(ctx, rowIdleLatency+", "+load.title, result.Unit, []harness.Contender{
			r.latencyOf(crowded, load.workload, full, empty, r.IdleHosts),
			r.latencyOf(alone, load.workload, empty, full, 0),
		})
		if err != nil {
			return results, err
		}
		results = append(results, result)
	}
	return results, nil
}

// latencyOf fails a sample in which the cell's idle hosts were not pinging.
func (r *run) latencyOf(name string, w workload, measured, other *fleet, idleHosts int) harness.Contender {
	length := min(r.Duration, longestFreeze)
	duePongs := float64(idleHosts) * length.Seconds() / wire.PingPeriod.Seconds()
	return harness.Contender{Name: name, Sample: func(ctx context.Context) (p99 float64, err error) {
		// The generator's own collections grow with its idle hosts, and would be timed as the cell's.
		runtime.GC()
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		err = drive(ctx, measured.relay(), w, func(t *traffic) error {
			before, err := measured.metric(ctx, pongsMetric)
			if err != nil {
				return err
			}
			if err := other.whileFrozen(func() (err error) { p99, err = t.p99(length); return err }); err != nil {
				return err
			}
			after, err := measured.metric(ctx, pongsMetric)
			if err == nil && after-before < duePongs/2-1 {
				err = fmt.Errorf("idle hosts answered %.0f pings, want about %.0f", after-before, duePongs)
			}
			return err
		})
		return p99, err
	}}
}

func (f *fleet) whileFrozen(work func() error) error {
	if err := syscall.Kill(f.cell.PID, syscall.SIGSTOP); err != nil {
		return fmt.Errorf("freeze the other cell: %w", err)
	}
	return errors.Join(work(), syscall.Kill(f.cell.PID, syscall.SIGCONT))
}
