//go:build unix

package faults

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/relay/assignment"
	"example.com/relay/internal/admin"
	"example.com/relay/internal/devfleet"
	"example.com/relay/internal/pg"
	"example.com/relay/internal/pgtest"
)

// rig is a fleet of processes, the clients that use it and their ledger.
type rig struct {
	*devfleet.Fleet
	*ledger
	t     *testing.T
	db    *pg.DB
	store *assignment.Store
	// http keeps no idle connection, which a process would count as a descriptor.
	http *http.Client
	idle map[*devfleet.Node]usage

	clients     context.Context
	stopClients context.CancelFunc
	running     sync.WaitGroup
	hosts       []*host
}

// startRig fills in the program and the directory, which a failed test leaves behind.
func startRig(t *testing.T, cfg devfleet.Config) *rig {
	t.Helper()
	dir, err := os.MkdirTemp("", "relay-faults-")
	must(t, err)
	cfg.Program, cfg.Dir, cfg.PostgresBin = relayProgram(t), dir, pgtest.BinDir()
	fleet, err := devfleet.Start(t.Context(), cfg)
	must(t, err)
	r := &rig{
		Fleet: fleet, ledger: newLedger(), t: t, idle: map[*devfleet.Node]usage{},
		http: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
	}
	r.clients, r.stopClients = context.WithCancel(t.Context())
	t.Cleanup(func() {
		r.running.Wait()
		must(t, fleet.Close())
		for _, n := range fleet.Nodes() {
			text, err := os.ReadFile(n.LogFile)
			must(t, err)
			r.readLog(n.ID, string(text))
		}
		if err := r.verdict(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("the logs and the database are in %s", dir)
			return
		}
		must(t, os.RemoveAll(dir))
	})
	r.db = pgtest.Open(t, pg.Config{URL: fleet.Postgres.URL(), PoolSize: 4})
	r.store = assignment.NewStore(r.db, assignment.Config{})
	for _, n := range fleet.Nodes() {
		await(t, soon(), func() (err error) {
			r.idle[n], err = r.usageOf(n)
			return err
		})
	}
	return r
}

func exited(n *devfleet.Node) bool {
	select {
	case <-n.Done():
		return true
	default:
		return false
	}
}

// checkAlive is for a node that the test has not stopped.
func (r *rig) checkAlive(n *devfleet.Node) {
	if exited(n) {
		r.breach(processesSurvive, "%s: %v", n.ID, n.Wait())
	}
}

func (r *rig) get(url string) (*http.Response, error) {
	return (&http.Client{Transport: r.http.Transport, Timeout: 10 * time.Second}).Get(url)
}

// scrape returns each metric of a node, summed over its labels.
func (r *rig) scrape(n *devfleet.Node) (map[string]int, error) {
	response, err := r.get(n.MetricsURL + "/metrics")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", n.ID, err)
	}
	defer response.Body.Close()
	sums, lines := map[string]int{}, bufio.NewScanner(response.Body)
	for lines.Scan() {
		line := lines.Text()
		if value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64); err == nil && line[0] != '#' {
			sums[line[:strings.IndexAny(line, "{ ")]] += int(value)
		}
	}
	return sums, lines.Err()
}

// usage is what a process holds, apart from its database connections.
type usage struct{ goroutines, descriptors, sockets, controls int }

func (r *rig) usageOf(n *devfleet.Node) (usage, error) {
	m, err := r.scrape(n)
	if err == nil && (m["go_goroutines"] == 0 || m["process_open_fds"] == 0) {
		err = fmt.Errorf("%s reports no goroutines or no descriptors", n.ID)
	}
	return usage{
		goroutines: m["go_goroutines"], descriptors: m["process_open_fds"] - m["relay_database_pool_size"],
		sockets: m["relay_total_connections"], controls: m["relay_controls"],
	}, err
}

// atBaseline requires that each process holds what it did at its start, plus a
// goroutine and a descriptor for each of the given number of controls.
func (r *rig) atBaseline(controls int) error {
	// A director keeps up to two idle connections to a cell, with two goroutines each.
	slack := 2 * max(len(r.Cells), len(r.Directors))
	for _, n := range r.Nodes() {
		now, err := r.usageOf(n)
		if err != nil {
			return err
		}
		idle := r.idle[n]
		if now.sockets != now.controls || now.goroutines > idle.goroutines+now.controls+2*slack || now.descriptors > idle.descriptors+now.controls+slack {
			return fmt.Errorf("%s holds %+v, and began with %+v", n.ID, now, idle)
		}
		controls -= now.controls
	}
	if controls != 0 {
		return fmt.Errorf("the cells count %d controls more than there are hosts", -controls)
	}
	return nil
}

const seatsSQL = `
	SELECT cell_id, capacity, reserved, (SELECT count(*) FROM relay_seats s WHERE s.cell_id = c.cell_id)
	FROM relay_cells c`

// auditSeats returns the number of seats, from one snapshot that it also judges.
func (r *rig) auditSeats(ctx context.Context) (total int, err error) {
	f := pg.NewFlight("audit-seats", pg.Vital)
	f.Query(func(row pg.Row) error {
		var cell string
		var capacity, reserved, seats int
		err := row.Scan(&cell, &capacity, &reserved, &seats)
		if total += seats; reserved != seats || seats > capacity {
			r.breach(seatsAddUp, "cell %s has %d seats, %d reserved and a capacity of %d", cell, seats, reserved, capacity)
		}
		return err
	}, seatsSQL)
	err = r.db.Send(ctx, f)
	return total, err
}

func (r *rig) allOnline() error {
	for _, h := range r.hosts {
		if _, online := h.Placement(); !online {
			ended, cancel := context.WithCancel(r.clients)
			cancel()
			_, cause := h.WaitOnline(ended)
			return fmt.Errorf("host %s is offline: %w", h.ID(), cause)
		}
	}
	return nil
}

// awaitRest waits for the state that must follow every fault: each host is
// connected and has one seat, and the processes hold nothing else.
func (r *rig) awaitRest(deadline time.Time) {
	r.t.Helper()
	for _, n := range r.Nodes() {
		r.checkAlive(n)
	}
	await(r.t, deadline, func() error {
		if err := r.allOnline(); err != nil {
			return err
		}
		if seats, err := r.auditSeats(r.clients); err != nil || seats != len(r.hosts) {
			return errors.Join(err, fmt.Errorf("%d hosts have %d seats", len(r.hosts), seats))
		}
		return r.atBaseline(len(r.hosts))
	})
}

func (r *rig) operator(director int) *admin.Client {
	return &admin.Client{URL: r.Directors[director%len(r.Directors)].URL, Token: r.AdminToken, HTTP: r.http}
}

func (r *rig) cellState(ctx context.Context, n *devfleet.Node) (assignment.Cell, error) {
	cells, err := r.store.Inventory(ctx)
	cell, _ := cells.Find(assignment.CellID(n.ID))
	return cell, err
}

func (r *rig) drain(ctx context.Context, n *devfleet.Node, pace, grace time.Duration) error {
	cell, err := r.cellState(ctx, n)
	if err == nil {
		_, err = admin.Post[admin.Done](ctx, r.operator(0), "/cells/"+n.ID+"/drain", admin.Drain{
			PaceMs: new(admin.ToMillis(pace)), GraceMs: new(admin.ToMillis(grace)), Generation: cell.Generation,
		})
	}
	return err
}

func (r *rig) reopen(ctx context.Context, n *devfleet.Node) error {
	cell, err := r.cellState(ctx, n)
	if err == nil {
		err = r.store.SetAdmission(ctx, cell.ID, assignment.General, cell.Generation)
	}
	return err
}
