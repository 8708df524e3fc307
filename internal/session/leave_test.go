package session

import (
	"testing"
	"time"

	"example.com/relay/internal/wire"
)

func TestOnlyAHigherEpochEndsASession(t *testing.T) {
	run(t, func(r *rig) {
		h := hello()
		h.Epoch = 3
		p := r.connect(alice, h)
		r.Supersede(alice, 3)
		r.Leave(alice, 2, 0)
		r.Supersede(bob, 9)
		pass(time.Minute)
		p.wantOpen()
		r.Supersede(alice, 4)
		p.want()
		p.wantClosed(Moved)
		r.wantReleases(Release{Host: alice, Number: 1})
	})
}

func TestLeavingHostKeepsItsSplicesForTheGrace(t *testing.T) {
	for name, dropControl := range map[string]bool{"with its control": false, "without": true} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				p := r.connect(alice, hello())
				splice := p.splice()
				r.Leave(alice, 2, 5*time.Minute)
				r.Leave(alice, 3, 0)
				r.Supersede(alice, 4)
				p.want(wire.Drain{GraceMs: 300_000})
				r.deviceRefused(alice, Leaving)
				r.refused(alice, p.rebindHello(), WrongCell)
				if dropControl {
					p.Drop(HostGone)
				}
				pass(5*time.Minute - moment)
				r.wantEnd(splice, nil)
				pass(moment)
				r.wantEnd(splice, GraceEnded)
				r.wantReleases(Release{Host: alice, Number: 1})
			})
		})
	}
}

func TestLeavingHostFreesItsSeatAsSoonAsItHasGone(t *testing.T) {
	run(t, func(r *rig) {
		p := r.connect(alice, hello())
		r.Leave(alice, 2, time.Hour)
		p.wantOpen()
		p.Drop(HostGone)
		r.wantReleases(Release{Host: alice, Number: 1})
	})
}

func TestRemoveUser(t *testing.T) {
	run(t, func(r *rig) {
		removed, kept := r.connect(alice, hello()), r.connect(bob, hello())
		splice := removed.splice()
		r.RemoveUser(alice.UserID)
		removed.wantClosed(UserRemoved)
		r.wantEnd(splice, Cause{wire.ClosePeerDropped, UserRemoved.Name})
		pass(removedUserMemory - moment)
		r.refused(alice, hello(), UserRemoved)
		kept.wantOpen()
		pass(moment)
		r.connect(alice, hello())
	})
}

func TestDeadCellClosesEachControlOnceIdle(t *testing.T) {
	run(t, func(r *rig) {
		carol := wire.Host{UserID: "carol", HostID: alice.HostID}
		idle, busy, spared := r.connect(alice, hello()), r.connect(bob, hello()), r.connect(carol, hello())
		splice, last := busy.splice(), spared.splice()
		r.SetDead(true)
		idle.wantClosed(CellDead)
		r.refused(alice, hello(), CellDead)
		r.deviceRefused(wire.Host{UserID: "dave", HostID: "DDDDDDDDDDDDDDDD"}, CellDead)
		busy.splice().Close()
		pass(time.Hour)
		busy.wantOpen()
		splice.Close()
		busy.wantClosed(CellDead)

		r.SetDead(false)
		last.Close()
		spared.wantOpen()
	})
}

func TestEvictedHostsKeepTheirSeats(t *testing.T) {
	run(t, func(r *rig) {
		carol := wire.Host{UserID: "carol", HostID: alice.HostID}
		idle, busy, moving := r.connect(alice, hello()), r.connect(bob, hello()), r.connect(carol, hello())
		splice := busy.splice()
		emptied := r.StopAdmitting()
		r.deviceRefused(alice, Draining)
		r.refused(alice, hello(), Draining)
		idle.wantOpen()

		r.Leave(carol, 2, 2*time.Minute)
		r.Evict(time.Minute)
		idle.wantClosed(Draining)
		pass(time.Minute - moment)
		r.wantEnd(splice, nil)
		pass(moment)
		busy.want()
		busy.wantClosed(GraceEnded)
		moving.wantOpen()
		select {
		case <-emptied:
			r.Fatal("the table is empty while a host is leaving")
		default:
		}
		<-emptied
		r.wantReleases(Release{Host: carol, Number: 3})
	})
}
