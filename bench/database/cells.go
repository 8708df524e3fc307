package database

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/google/uuid"

	"example.com/relay/assignment"
	"example.com/relay/bench/harness"
	"example.com/relay/holdsamples"
	"example.com/relay/internal/pg"
)

const heartbeatPeriod = 3 * time.Second

// startCells runs what the database and a director see of a cell: its
// registration, its heartbeats and its answer to a probe.
func (f *fleet) startCells(ctx context.Context, env *harness.Env, regions []string) error {
	db, err := pg.Open(ctx, pg.Config{URL: f.Postgres.URL(), PoolSize: 4})
	if err != nil {
		return err
	}
	f.onClose(db.Close)
	store := assignment.NewStore(db, unhurried)
	ctx, stop := context.WithCancel(ctx)
	var beating sync.WaitGroup
	f.onClose(beating.Wait)
	f.onClose(stop)
	for i, region := range regions {
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		f.onClose(server.Close)
		cell := assignment.Registration{
			Cell: assignment.CellID(fmt.Sprintf("cell-%03d", i)), Origin: server.URL, Region: region,
			Capacity: assignment.MaxCapacity, HardCap: 2 * assignment.MaxCapacity, Incarnation: uuid.New(),
			// The generator's own pauses must not make a cell suspect.
			HeartbeatPeriod: time.Minute,
		}
		if err := store.Register(ctx, cell); err != nil {
			return err
		}
		if err := beat(ctx, store, cell); err != nil {
			return err
		}
		f.cells = append(f.cells, cell)
		beating.Go(func() {
			rest := heartbeatPeriod * time.Duration(i) / time.Duration(len(regions))
			for ; harness.Sleep(ctx, rest) == nil; rest = heartbeatPeriod {
				if err := beat(ctx, store, cell); err != nil && ctx.Err() == nil {
					env.Logf("%s: %v", cell.Cell, err)
				}
			}
		})
	}
	// A cell that has run for a while is swept differently from a new one.
	return f.exec(ctx, `UPDATE relay_cell_heartbeats SET started_at = now() - interval '2 days'`)
}

// beat is the heartbeat of a busy cell, which has ten minutes of holds to report.
func beat(ctx context.Context, store *assignment.Store, cell assignment.Registration) error {
	holds := make([]assignment.HoldPeak, 60)
	for i := range holds {
		at := time.Now().Truncate(10 * time.Second).Add(time.Duration(i-len(holds)) * 10 * time.Second).UTC()
		holds[i] = assignment.HoldPeak{At: at, Site: holdsamples.SeatRelease, Max: time.Duration(500+at.Unix()%997) * time.Microsecond, Count: 10}
	}
	_, err := store.Heartbeat(ctx, assignment.Beat{
		Cell: cell.Cell, Incarnation: cell.Incarnation, Ready: true, Safety: calm(), Holds: holds,
	})
	return err
}

func calm() assignment.Safety { return assignment.Safety{ObservedAt: time.Now().UnixMilli()} }
