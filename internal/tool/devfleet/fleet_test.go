//go:build unix

package devfleet_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/relay/assignment"
	"example.com/relay/client"
	"example.com/relay/internal/testkit"
	"example.com/relay/internal/testkit/servetest"
	"example.com/relay/internal/tool/devfleet"
)

func TestAFleetWithFaultsCanBeCutKilledAndRestarted(t *testing.T) {
	t.Parallel()
	ctx, stopHost := context.WithCancel(testkit.Context(t, patience))
	defer stopHost()
	fleet, err := devfleet.Start(ctx, devfleet.Config{
		Program: servetest.Program(t), Dir: t.TempDir(), PostgresBin: os.Getenv("RELAY_POSTGRES_BIN"),
		Directors: 2, Cells: []devfleet.CellSpec{{ID: "eu-1", Region: "europe"}}, Faults: true,
	})
	testkit.Check(t, err)
	defer func() { testkit.Check(t, fleet.Close()) }()
	cell := fleet.Cells[0]

	online := make(chan client.Placement, 100)
	host, err := client.NewHost(client.HostConfig{
		DirectorURL: fleet.Directors[1].URL, Key: client.NewHostKey(), Token: fleet.HostTokens("ada"), Region: "europe",
		Timers: client.Timers{AssignSpacing: time.Millisecond, RetryMin: 50 * time.Millisecond, RetryMax: 200 * time.Millisecond},
		OnEvent: func(event client.Event) {
			if event.Kind == client.EventOnline || event.Kind == client.EventRebound {
				online <- event.Placement
			}
		},
	})
	testkit.Check(t, err)
	go func() { _ = host.Run(ctx) }()
	awaitOnline := func(when string) {
		t.Helper()
		select {
		case at := <-online:
			if fleet.CellAt(at.CellURL) != cell {
				t.Fatalf("%s, the host is at %s", when, at.CellURL)
			}
		case <-ctx.Done():
			t.Fatalf("%s, the host did not come online", when)
		}
	}

	awaitOnline("at first")
	if labels := cell.DatabaseLink.Labels(); !slices.Contains(labels, "heartbeat") {
		t.Errorf("no heartbeat crossed the cell's database link: %v", labels)
	}
	cell.FrontLink.Cut()
	awaitOnline("after a cut")
	killed := cell.PID()
	testkit.Check(t, cell.Restart(ctx))
	awaitOnline("after a restart")
	if cell.PID() == killed {
		t.Error("Restart kept the process")
	}
}

func TestACellThatStopsWithASeatCanBeRetired(t *testing.T) {
	t.Parallel()
	ctx := testkit.Context(t, patience)
	fleet, err := devfleet.Start(ctx, devfleet.Config{
		Program: servetest.Program(t), Dir: t.TempDir(), PostgresBin: os.Getenv("RELAY_POSTGRES_BIN"),
		Cells: []devfleet.CellSpec{{ID: "us-1", Region: devfleet.RegionUS}, {ID: "us-2", Region: devfleet.RegionUS}},
	})
	testkit.Check(t, err)
	defer func() { testkit.Check(t, fleet.Close()) }()
	host := testkit.Must(client.NewHost(client.HostConfig{DirectorURL: fleet.Directors[0].URL, Key: client.NewHostKey(), Token: fleet.HostTokens("ada")}))
	go func() { _ = host.Run(ctx) }()
	cell := fleet.CellAt(testkit.Must(host.WaitOnline(ctx)).CellURL)
	cell.Kill() // a drain leaves a seat only now and then

	testkit.Check(t, fleet.Retire(ctx, cell))
	db := testkit.Must(assignment.Connect(ctx, fleet.DatabaseURL()))
	defer db.Close()
	if _, _, err := assignment.NewStore(db, assignment.Config{}).Occupancy(ctx, assignment.CellID(cell.ID)); !errors.Is(err, assignment.ErrCellNotFound) {
		t.Errorf("Occupancy = %v, want no such cell", err)
	}
}

func TestAFailedStartQuotesTheLogAndStopsTheRest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, err := devfleet.Start(testkit.Context(t, patience), devfleet.Config{
		Program: servetest.Program(t), Dir: dir, PostgresBin: os.Getenv("RELAY_POSTGRES_BIN"), CellArgs: []string{"--no-such-flag"},
	})
	if err == nil || !strings.Contains(err.Error(), "us-1 exited") || !strings.Contains(err.Error(), "--no-such-flag") {
		t.Errorf("Start = %v, want the cell's complaint", err)
	}
	if alive := survivors(t, dir, devfleet.Manifest{}); len(alive) > 0 {
		t.Errorf("still running: %v", alive)
	}
}
