package assignment_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/relay/assignment"
	"example.com/relay/internal/account"
	"example.com/relay/internal/pg"
	"example.com/relay/internal/placement"
	"example.com/relay/internal/testkit"
	"example.com/relay/internal/testkit/pgtest"
)

func hostOf(user string, n int) assignment.Host {
	return assignment.Host{UserID: user, HostID: host(n).HostID}
}

func (f *fleet) rule(owner string, set account.Settings, unset ...string) {
	f.t.Helper()
	testkit.Check(f.t, account.NewStore(f.db.DB).Set(f.ctx, owner, account.Change{Set: set, Unset: unset}))
}

func (f *fleet) confine(owner string, regions ...string) {
	f.t.Helper()
	f.rule(owner, account.Settings{Regions: append([]string{}, regions...)})
}

func (f *fleet) sweepResidency() int {
	f.t.Helper()
	return testkit.Must(f.SweepResidency(f.ctx, 1000))
}

func (f *fleet) seatsOf(user string) int {
	f.t.Helper()
	return pgtest.Column[int](f.Inspector, `SELECT count(*) FROM relay_seats WHERE user_id = $1`, user)[0]
}

func TestAHostQuotaHoldsAcrossDirectorsAndCells(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.start("us-1", "us", 100)
	f.start("eu-1", "eu", 100)
	f.rule(account.Default, account.Settings{Hosts: new(int64(5))})
	directors := []*assignment.Store{f.patient(), f.patient()}
	var asking sync.WaitGroup
	var placed atomic.Int64
	for i := range 24 { // each has a user of its own, as the people of one organisation do
		asking.Go(func() {
			_, err := directors[i%2].Assign(f.ctx, assignment.Request{Host: hostOf(fmt.Sprint("u", i), i), Account: "acme", Region: []string{"us", "eu"}[i/2%2]})
			if err == nil {
				placed.Add(1)
			} else if err != assignment.ErrHostQuota { //nolint:errorlint // it comes bare
				t.Error(err)
			}
		})
	}
	asking.Wait()
	equal(f, "hosts placed", placed.Load(), 5)

	// A batch counts an account once, and each of its hosts uses up one place.
	f.rule("one", account.Settings{Hosts: new(int64(1))})
	equal(f, "a batch's second host", pgtest.Value[string](f.Inspector, `
		SELECT second.verdict FROM relay_apply_rules('one', 'a', 'one', 'us', false, '{}') first,
			relay_apply_rules('one', 'b', 'one', 'us', false, first.unused) second WHERE first.verdict = ''`), "quota")

	// While one batch counts an account, another waits its turn.
	f.rule("user", account.Settings{Hosts: new(int64(1))})
	unlock := f.lockCell("us-1")
	first, second := make(chan error, 1), make(chan error, 1)
	ask := func(director, n int, region string, done chan<- error) {
		_, err := directors[director].Assign(f.ctx, assignment.Request{Host: host(n), Region: region})
		done <- err
	}
	go ask(0, 1, "us", first)
	f.awaitLockWaiter()
	go ask(1, 2, "eu", second)
	testkit.Eventually(t, "the second to wait", func() bool { return f.LockWaiters() == 2 })
	unlock()
	testkit.Check(t, <-first)
	f.refused(<-second, assignment.ErrHostQuota)

	// A host keeps its place through a failover, and cannot take it back behind the director.
	f.markDead("us-1")
	one := f.connect(host(1), "eu")
	f.release(one)
	f.sweepSeats(everything)
	f.connect(host(2), "eu")
	one.Number = f.claims.Add(1)
	f.refused(f.ClaimSeat(f.ctx, one), assignment.ErrNotAssigned)
	f.assignFails(host(1), "eu", assignment.ErrHostQuota)
	f.rule("user", account.Settings{Hosts: new(int64(0))})
	testkit.Check(t, f.ClaimSeat(f.ctx, one))
}

func TestAConfinedAccountStaysInItsRegions(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.start("us-1", "us-east1", 10)
	f.start("jp-1", "asia-northeast1", 10)
	f.start("de-1", "europe-west3", 1)
	f.start("ca-1", "northamerica-northeast1", 1)
	f.confine("user", "europe-west3", "northamerica-northeast1")

	equal(f, "the nearest allowed cell", f.connect(host(1), "us-east1").Cell, "ca-1")
	equalList(f, "its moves", f.live(host(1)))
	equal(f, "the overflow", f.connect(host(2), "us-east1").Cell, "de-1")
	f.assignFails(host(3), "us-east1", assignment.ErrNoRoomInRegions)
	equal(f, "another account's cell", f.assign(hostOf("other", 1), "us-east1").Cell.ID, "us-1")

	_, err := f.MoveHost(f.ctx, host(1), "us-1", 0)
	f.refused(err, assignment.ErrOutsideRegions)
	f.drain(assignment.Drain{Cell: "ca-1"})
	f.sweepDrains(everything)
	move := f.claim(f.OperatorQueue(), 10)[0]
	f.refused(f.StartMove(f.ctx, move), assignment.ErrNoRoomInRegions)
	move.Confined = "" // as a director has it that read the move before the rule was set
	f.refused(f.StartMove(f.ctx, move), assignment.ErrOutsideRegions)

	f.markDead("de-1")
	f.assignFails(host(2), "europe-west3", assignment.ErrNoRoomInRegions)

	// This is how release 93f1885 adds a seat.
	old := pg.NewFlight("test", pg.Request)
	old.Exec(`SELECT relay_grant_seat($1, $2, 'jp-1', '1 hour')`, "user", host(2).HostID)
	f.refused(f.db.DB.Send(f.ctx, old), assignment.ErrOutsideRegions)

	// A rule that comes between the lookup and the placement still holds.
	late := f.before("place-host", func() { f.confine("late", "asia-northeast1") })
	grant := testkit.Must(late.Assign(f.ctx, assignment.Request{Host: hostOf("late", 1), Region: "us-east1"}))
	equal(f, "the late one's cell", grant.Cell.ID, "jp-1")
}

func TestHostsOutsideANewRuleAreMoved(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.start("us-1", "us", 20)
	f.start("eu-1", "eu", 20)
	f.connect(host(1), "us")
	f.want(host(1), "asia")
	f.assign(host(2), "us")
	away := f.connect(host(3), "us")
	f.release(away)
	f.connect(host(4), "eu")
	f.connect(hostOf("other", 1), "us")
	f.connect(hostOf("exempt", 1), "us")
	f.confine("user", "eu")

	away.Number = f.claims.Add(1)
	f.refused(f.ClaimSeat(f.ctx, away), assignment.ErrNotAssigned)
	equal(f, "one that was away", at(f.assign(host(3), "us")), "eu-1@2")
	equal(f, "one that had yet to connect", at(f.assign(host(2), "us")), "eu-1@2")
	equal(f, "one that is connected", at(f.assign(host(1), "us")), "us-1@1")
	equal(f, "moves queued", f.sweepResidency(), 1)
	equalList(f, "its moves", f.live(host(1)), "residency queued")
	f.startMoves()
	equal(f, "where it is", at(f.current(host(1))), "eu-1@2")
	equal(f, "the event, as release 93f1885 must read it", f.epochEvents()[2], "us-1>eu-1@2 manual")

	f.confine("exempt")
	f.confine(account.Default, "eu")
	equal(f, "moves queued by the default", f.sweepResidency(), 1)
	f.confine("other", "us")
	f.startMoves()
	equalList(f, "a move whose rule has gone", f.ended(hostOf("other", 1)), "residency aborted obsolete")

	f.Exec(`UPDATE relay_account_rules SET check_at = 'infinity'`)
	f.rule("exempt", account.Settings{}, account.RuleRegions)
	equal(f, "moves queued once the default holds", f.sweepResidency(), 1)

	// A seated host's token names a new account.
	testkit.Must(f.Assign(f.ctx, assignment.Request{Host: host(4), Account: "other"}))
	f.Exec(`UPDATE relay_account_rules SET check_at = now()`)
	f.sweepResidency()
	equalList(f, "an adopted host's moves", f.live(host(4)), "residency queued")
}

func TestADrainOwesNoWayBackToAForbiddenRegion(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.start("us-1", "us", 10)
	f.start("eu-1", "eu", 10)
	confined, free := f.connect(host(1), "us").Host, f.connect(hostOf("other", 1), "us").Host
	f.confine("user", "eu")
	f.drain(assignment.Drain{Cell: "us-1"})
	f.sweepDrains(everything)
	f.startMoves()
	for h, want := range map[assignment.Host]string{confined: "", free: "us"} {
		found := testkit.Must(f.FindHosts(f.ctx, h, "", 1))[0]
		equal(f, h.UserID+"'s cell and way back", string(found.Cell)+" "+found.WantedRegion, "eu-1 "+want)
	}
}

func TestAnAccessKeysHostIsItsOwnersThoughNoTokenSaysSo(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.start("us-1", "us", 20)
	f.start("eu-1", "eu", 20)
	f.Exec(`INSERT INTO relay_users (user_id, email) VALUES ('ada', 'ada@example.com')`)
	f.Exec(`INSERT INTO relay_access_keys (key_id, user_id, subject, key_hash, label) VALUES ('k', 'ada', 'self-hosted/k', 'h', '')`)
	f.connect(hostOf("self-hosted/k", 1), "us")
	f.Exec(`UPDATE relay_assignments SET account = NULL`) // as release 93f1885 leaves it
	f.rule("ada", account.Settings{Hosts: new(int64(2)), Regions: []string{"eu"}})
	equal(f, "moves queued", f.sweepResidency(), 1)
	grant := testkit.Must(f.Assign(f.ctx, assignment.Request{Host: hostOf("self-hosted/k", 2), Account: "self-hosted/k", Region: "us"}))
	equal(f, "cell", grant.Cell.ID, "eu-1")
	f.assignFails(hostOf("ada", 3), "eu", assignment.ErrHostQuota)
}

func TestF39AHoarderOfUnclaimedSeatsYieldsThem(t *testing.T) {
	t.Parallel()
	const capacity = 14
	for name, cell := range map[string]struct{ capacity, hardCap int }{
		"out of seats": {capacity, 1000}, "out of connections": {1000, capacity + assignment.RebindReserve},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			r := registration("us-1", "us", cell.capacity)
			r.HardCap = cell.hardCap
			f.startAs(r)
			ask := func(user string, n int) error {
				_, err := f.Assign(f.ctx, assignment.Request{Host: hostOf(user, n), Region: "us"})
				return err
			}
			honest := f.connect(hostOf("hog", 0), "us")
			for n := 1; ask("hog", n) == nil; {
				n++
			}
			equal(f, "an account that is alone has", f.seatsOf("hog"), capacity)

			f.start("eu-1", "eu", 1)
			equal(f, "a newcomer's cell", f.assign(hostOf("ada", 1), "us").Cell.ID, "us-1")
			equalList(f, "the hoard's oldest", f.seats(hostOf("hog", 1)))
			equal(f, "the hoarder's next cell", f.assign(hostOf("hog", 100), "us").Cell.ID, "eu-1")
			for n := 1; ask("rival", n) == nil; {
				n++
			}
			equal(f, "a rival's seats", f.seatsOf("rival"), 6)
			for n := 1; ask(fmt.Sprint("small", n), n) == nil; {
				n++
			}
			equal(f, "seats that are spared", f.seatsOf("rival"), placement.SparedSeats)
			equal(f, "a small account's seats", f.seatsOf("ada"), 1)
			equalList(f, "a claimed seat", f.seats(honest.Host), "us-1 connected")
		})
	}
}

func TestABatchOfNewcomersLeavesAHoarderItsSparedSeats(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.start("us-1", "us", 10)
	for n := range placement.SparedSeats + 2 {
		f.assign(host(n), "us")
	}
	f.Exec(`UPDATE relay_cells SET reserved = reserved - (SELECT relay_evict('us-1', '{user,user,user}', $1))`, placement.SparedSeats)
	equal(f, "seats left", f.seatsOf("user"), placement.SparedSeats)
}

func TestASeatClaimedAfterItWasListedAsHoardedIsKept(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.start("us-1", "us", 10)
	f.assign(host(0), "us")
	f.assign(host(1), "us")
	// An eviction lists seats before it locks their hosts. Freezing the list puts a claim in between.
	f.Exec(`CREATE TABLE listed AS SELECT * FROM relay_unclaimed('us-1')`)
	f.Exec(`CREATE OR REPLACE FUNCTION relay_unclaimed(the_cell text)
		RETURNS TABLE (the_user text, the_host text, the_account text) LANGUAGE sql AS 'TABLE listed'`)
	f.connect(host(0), "us")
	f.Exec(`UPDATE relay_cells SET reserved = reserved - (SELECT relay_evict('us-1', '{user}', 0))`)
	equalList(f, "the claimed seat", f.seats(host(0)), "us-1 connected")
	equalList(f, "the next in the hoard", f.seats(host(1)))
}

func TestSeatsThatAreClaimedOrReservedByMovesAreNoHoard(t *testing.T) {
	t.Parallel()
	const hosts = placement.SparedSeats + 2
	f := newFleet(t)
	f.start("us-1", "us", hosts)
	for n := range hosts {
		f.connect(host(n), "us")
	}
	f.start("us-2", "us", hosts)
	f.drain(assignment.Drain{Cell: "us-1"})
	f.sweepDrains(everything)
	f.startMoves()
	f.start("eu-1", "eu", hosts+1)
	for n := range hosts {
		f.connect(hostOf("busy", n), "eu")
	}
	f.assign(hostOf("busy", hosts), "eu")
	f.assignFails(hostOf("ada", 1), "us", assignment.ErrCapacityExhausted)
	equal(f, "seats on both cells", f.seatsOf("user"), 2*hosts)
}

func TestASmallAccountGetsIntoACellWhoseSocketsAnotherHasUsedUp(t *testing.T) {
	t.Parallel()
	const sockets = 400
	f := newFleet(t)
	r := registration("us-1", "us", 1000)
	r.HardCap = sockets + assignment.RebindReserve
	f.startAs(r)
	asleep := f.connect(hostOf("ada", 1), "us")
	f.release(asleep)
	for n := range 16 {
		f.connect(hostOf("giant", n), "us")
	}
	open := func(connections, controls int) {
		f.beat("us-1", func(b *assignment.Beat) { b.Connections, b.Controls = connections, controls })
	}
	open(sockets, 16)
	f.assignFails(hostOf("giant", 100), "us", assignment.ErrHeadroomExhausted)
	equal(f, "a returning host", at(f.assign(asleep.Host, "us")), "us-1@1")

	f.start("eu-1", "eu", 1)
	equal(f, "a host with somewhere else to go", f.assign(hostOf("bo", 1), "us").Cell.ID, "eu-1")

	for n := range 5 {
		f.assign(hostOf("rival", n), "us")
	}
	// Its sixth finds it with over a quarter of what the giant has.
	f.assignFails(hostOf("rival", 5), "us", assignment.ErrHeadroomExhausted)

	// The other half of the reserve stays for rebinds.
	open(sockets+43, 16)
	f.assign(hostOf("cy", 1), "us") // in a seat of the rival's
	f.assign(hostOf("di", 1), "us")
	f.assignFails(hostOf("ed", 1), "us", assignment.ErrHeadroomExhausted)
}

func TestAnEndedHostGetsNoSeatUntilItIsReadmitted(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.start("us-1", "us", 10)
	f.Exec(`SELECT relay_bar_host('user', $1, NULL)`, host(1).HostID)
	f.assignFails(host(1), "us", assignment.ErrHostEnded)
	equalList(f, "its seats", f.seats(host(1)))
	f.assign(hostOf("other", 1), "us")
	// A bar with an expiry covers only some tokens, which is for a cell to judge.
	f.Exec(`SELECT relay_bar_host('user', $1, now() + interval '1 hour')`, host(1).HostID)
	f.assign(host(1), "us")
}

func TestAForgottenHostReturnsAtAHigherEpoch(t *testing.T) {
	t.Parallel()
	f := newFleet(t, func(cfg *assignment.Config) { cfg.Forget = 2 * dormant })
	f.start("us-1", "us", 100)
	const gone, paired, seated, locked, recent = 1, 2, 3, 4, 5
	for _, n := range []int{gone, paired, locked} {
		f.release(f.connect(host(n), "us"))
	}
	f.connect(host(seated), "us")
	f.start("a-first", "eu", 30)
	f.fill("a-first", 25) // they come before the others, and fill two pages
	f.Exec(`UPDATE relay_assignments SET epoch = 7 WHERE user_id = 'user' AND host_id = $1`, host(gone).HostID)
	f.Exec(`INSERT INTO relay_region_windows (user_id, host_id, generation, epoch, region, expires_at)
		SELECT user_id, host_id, 1, epoch, 'us', now() FROM relay_assignments WHERE user_id = 'user'`)
	f.Exec(`INSERT INTO relay_devices (user_id, host_id, device_id, version, current_hash, expires_at)
		VALUES ('user', $1, 'phone', 1, repeat('h', 43), now() + interval '1 day')`, host(paired).HostID)
	f.wait(3 * dormant)
	f.release(f.connect(host(recent), "us"))

	f.Exec(`UPDATE relay_forgotten SET begins_at = now() + interval '1 day'`)
	equal(f, "hosts forgotten while a roll may be under way", testkit.Must(f.ForgetHosts(f.ctx, 100)), 0)
	f.Exec(`UPDATE relay_forgotten SET begins_at = now()`)

	unlock := f.lockHost(host(locked))
	var deleted []int
	for range 5 {
		deleted = append(deleted, testkit.Must(f.ForgetHosts(f.ctx, 1)))
	}
	equalList(f, "hosts forgotten by each run", deleted, 0, 0, 1, 0, 0)
	unlock()
	equal(f, "hosts forgotten once unlocked", testkit.Must(f.ForgetHosts(f.ctx, 100)), 1)
	left := func(table string) []int {
		return pgtest.Column[int](f.Inspector, `SELECT host_id::integer FROM `+table+` WHERE user_id = 'user' ORDER BY 1`)
	}
	equalList(f, "assignments", left("relay_assignments"), paired, seated, recent)
	equalList(f, "windows", left("relay_region_windows"), paired, seated)
	equal(f, "the returning host's epoch", f.connect(host(gone), "us").Epoch, 8)
}
