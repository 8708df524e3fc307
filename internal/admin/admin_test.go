package admin

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStuckReadIsWaitedForOnceAndNeverRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int64
		cache := newStatusCache(func(ctx context.Context) (Fleet, error) {
			if reads.Add(1) > 1 {
				<-ctx.Done()
			}
			return Fleet{Cells: []Cell{{ID: "us-1"}}, Depths: []Depth{}}, ctx.Err()
		})
		go cache.run(t.Context())
		time.Sleep(time.Second)

		start := time.Now()
		first := cache.get(t.Context())
		if waited := time.Since(start); !first.Stale || waited != freshWait || *first.AgeMs != 1250 {
			t.Errorf("got %+v after %v, want a stale snapshot aged 1250 ms after %v", first, waited, freshWait)
		}
		time.Sleep(time.Minute)
		start = time.Now()
		for range 100 {
			cache.get(t.Context())
		}
		if waited := time.Since(start); waited != 0 || reads.Load() != 2 {
			t.Errorf("later calls waited %v and made %d reads in all, want no wait and 2", waited, reads.Load())
		}
	})
}

func TestProblemsNameWhatCrossesAnAlertThreshold(t *testing.T) {
	well := Cell{ID: "well", Health: HealthLive, Capacity: 100, Reserved: 85, HardCap: 100, Connections: 85,
		FeedLagMs: new(Millis(10_000)), Holds: []Hold{{MaxMs: 249.9}}}
	if got := Problems(Fleet{Cells: []Cell{well}}, []SeatCount{{"well", 85, 85}}); len(got) > 0 {
		t.Errorf("a fleet at its limits has problems: %v", got)
	}
	ill := Cell{ID: "ill", Health: HealthLive, Capacity: 100, Reserved: 86, HardCap: 100, Connections: 86,
		FeedLagMs: new(Millis(10_001)), Holds: []Hold{{MaxMs: 1, Site: "placement"}, {MaxMs: 250, Site: "admission"}}}
	got := Problems(Fleet{Cells: []Cell{ill, {ID: "gone", Health: "dead"}}}, []SeatCount{{"ill", 86, 84}})
	want := []string{"250 ms at site admission", "86 of 100 seats", "86 of 100 connections", "behind the feed", "gone is dead", "holds 84 seats"}
	if len(got) != len(want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	for i := range want {
		if !strings.Contains(got[i], want[i]) {
			t.Errorf("problem %d is %q, want %q in it", i, got[i], want[i])
		}
	}
}
