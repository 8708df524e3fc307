//go:build unix

package faults

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"example.com/relay/client"
	"example.com/relay/internal/testkit"
	"example.com/relay/internal/tool/devfleet"
)

// The ledger judges the roll: no pairing or sign-in is lost, no revoked device
// or removed user returns, and no valid credential gets 401 or 4401.
func TestReleaseFleetRollsToOursUnderTraffic(t *testing.T) {
	const hosts = 60
	program := released(t)
	r := startRig(t, devfleet.Config{
		Directors: 2, SignIn: true,
		Earlier:  map[string]string{"director-1": program, "director-2": program, "us-1": program, "us-2": program, "asia-1": program},
		CellArgs: []string{"--drain-pace", "3s", "--drain-grace", "2s", "--drain-timeout", "15s"},
	})
	// By the end every process is ours, and ours have more background work than the release's.
	t.Run("an idle fleet of ours", func(t *testing.T) { // which stops with this subtest
		ours := startRig(t, devfleet.Config{Directors: 2, SignIn: true})
		for i, n := range ours.Nodes() {
			r.idle[r.Nodes()[i]] = ours.idle[n]
		}
	})
	testkit.Equal(t, "the release's schema", r.number(`SELECT max(version) FROM relay_schema_migrations`), 5)
	r.signHostsInBalanced()
	devices := r.pairAll(r.join(slices.Concat(inRegion(devfleet.RegionUS, hosts*2/3), inRegion(devfleet.RegionAsia, hosts/3))...))
	renewer, leavers := r.signIn("renewer@example.com"), r.leavers(20)

	busy, calm := context.WithCancel(r.clients)
	defer calm()
	var actors, judges sync.WaitGroup
	owned := make([][]*device, 30)
	for i := range owned {
		actors.Go(func() { owned[i] = r.useDevices(busy, rand.New(rand.NewPCG(1, uint64(i))), false, &judges) })
	}
	actors.Go(func() { r.removeUsers(busy, rand.New(rand.NewPCG(2, 0)), leavers, 5*time.Second) })
	// Each mix of versions must see every kind of work.
	work := func() {
		for range r.Directors { // which it calls in turn
			testkit.Check(t, renewer.refresh(r.clients))
		}
		for _, tokens := range []client.TokenSource{renewer.sessionTokens(client.NewHostKey()), renewer.keyTokens(client.NewHostKey())} {
			for range r.Directors {
				testkit.Check(t, errorOf(tokens(r.clients, "")))
			}
		}
		for _, kind := range []string{"pairings", "rotations", "revokes", "resumes"} {
			before := r.count(kind)
			testkit.Within(t, patience, "more "+kind, func() bool { return r.count(kind) >= before+3 })
		}
	}
	for _, n := range []*devfleet.Node{r.Directors[1], r.Cells[0], r.Cells[2], r.Directors[0], r.Cells[1]} {
		work()
		testkit.Check(t, r.Upgrade(testkit.Context(t, patience), n))
	}
	work()

	// An upgrade can be undone: our programs start on a later schema that allows them.
	execute(t, r.conn(), `ALTER TABLE relay_cells ADD COLUMN later text;
		INSERT INTO relay_schema_migrations (version, name) SELECT max(version) + 1, 'later' FROM relay_schema_migrations`)
	for _, n := range []*devfleet.Node{r.Directors[0], r.Cells[0]} {
		testkit.Check(t, r.Upgrade(testkit.Context(t, patience), n))
	}
	work()
	calm()
	actors.Wait()
	judges.Wait()
	r.awaitRest(time.Now().Add(settleLimit))
	r.verifyAll(append(slices.Concat(owned...), devices...))
	report(t, "rolled under %d pairings, %d rotations, %d revokes, %d resumes, %d removed users and %d messages",
		r.count("pairings"), r.count("rotations"), r.count("revokes"), r.count("resumes"), r.count("removed users"), r.count("messages"))
}
