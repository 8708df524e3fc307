package session

import (
	"fmt"
	"testing"
	"time"

	"example.com/relay/internal/wire"
)

const moment = time.Millisecond

func TestSilentControlIsClosedAndItsSessionOrphaned(t *testing.T) {
	run(t, func(r *rig) {
		p := r.connect(alice, hello())
		splice := p.splice()
		p.answerPings(false)
		pass(wire.SilenceTimeout - moment)
		p.wantOpen()
		pass(moment)
		p.wantClosed(Silent)
		r.deviceRefused(alice, HostOffline)

		pass(wire.OrphanGrace - moment)
		r.wantEnd(splice, nil)
		r.wantReleases()
		pass(moment)
		r.wantEnd(splice, HostGone)
		r.wantReleases(Release{Host: alice, Number: 1})
		if len(r.hosts)+len(r.connections) != 0 || r.Counts() != (Counts{}) {
			r.Fatalf("left behind: %d hosts, %d connections, %+v", len(r.hosts), len(r.connections), r.Counts())
		}
	})
}

func TestRebindRescuesAnOrphan(t *testing.T) {
	run(t, func(r *rig) {
		p := r.connect(alice, hello())
		splice := p.splice()
		p.Drop(HostGone)
		pass(wire.OrphanGrace - moment)
		r.connect(alice, p.rebindHello())
		pass(time.Hour)
		r.wantEnd(splice, nil)
		r.wantReleases()
	})
}

func TestPingsAndLeasesAreSpread(t *testing.T) {
	run(t, func(r *rig) {
		start := time.Now()
		var peers []*peer
		for i := range 300 {
			peers = append(peers, r.connect(wire.Host{UserID: fmt.Sprint(i), HostID: alice.HostID}, hello()))
		}
		pass(time.Minute)
		pingSeconds, leaseMinutes := map[time.Duration]bool{}, map[time.Duration]bool{}
		for _, p := range peers {
			lease := p.ack.LeaseExpiresAt.Time().Sub(start)
			if gap := p.pings[2].Sub(p.pings[1]); gap != wire.PingPeriod || (lease-wire.ControlLease).Abs() > wire.ControlLeaseJitter {
				r.Fatalf("ping gap %v, lease %v", gap, lease)
			}
			pingSeconds[p.pings[1].Sub(start).Truncate(time.Second)] = true
			leaseMinutes[lease.Truncate(time.Minute)] = true
		}
		if len(pingSeconds) < 12 || len(leaseMinutes) < 45 {
			r.Fatalf("pings fell in %d seconds and leases in %d minutes", len(pingSeconds), len(leaseMinutes))
		}
	})
}

func TestPongGivesTheRoundTripOnce(t *testing.T) {
	run(t, func(r *rig) {
		p := r.dial(alice, hello())
		stamp := wire.At(time.Now())
		pass(40 * moment)
		_, forged := p.Pong(stamp - 1)
		rtt, _ := p.Pong(stamp)
		_, repeated := p.Pong(stamp)
		if forged || repeated || rtt != 40*moment {
			r.Fatalf("rtt = %v; timed a wrong stamp: %v; timed a repeat: %v", rtt, forged, repeated)
		}
	})
}

func TestLapsedLeaseSendsDrainThenCloses(t *testing.T) {
	run(t, func(r *rig) {
		p := r.connect(alice, hello())
		pass(time.Until(p.ack.LeaseExpiresAt.Time()) - moment)
		p.wantOpen()
		pass(2 * moment)
		p.want(wire.Drain{})
		p.wantClosed(LeaseLapsed)
	})
}

func TestExpiredToken(t *testing.T) {
	expire := func(r *rig) (*peer, *Connection) {
		h := hello()
		h.TokenExpiry = time.Now().Add(time.Minute)
		p := r.connect(alice, h)
		splice := p.splice()
		pass(time.Minute + wire.ExpiredJWTGrace - moment)
		r.deviceRefused(alice, HostOffline)
		r.wantEnd(splice, nil)
		if !p.DrainOnly() {
			r.Fatal("session is not drain-only")
		}
		return p, splice
	}
	t.Run("closes the control, but gives devices no 4401", func(t *testing.T) {
		run(t, func(r *rig) {
			p, splice := expire(r)
			pass(moment)
			p.wantClosed(TokenExpired)
			r.wantEnd(splice, Cause{wire.ClosePeerDropped, TokenExpired.Name})
		})
	})
	t.Run("is ended by a refresh", func(t *testing.T) {
		run(t, func(r *rig) {
			p, _ := expire(r)
			p.Refresh(time.Now().Add(time.Hour))
			pass(time.Minute)
			p.splice()
		})
	})
	t.Run("is no 4401 if the refresh could not be checked", func(t *testing.T) {
		run(t, func(r *rig) {
			p, _ := expire(r)
			p.RefreshUnverifiable()
			pass(moment)
			p.wantClosed(Unverifiable)
		})
	})
}

func TestSignOutIsRememberedUntilANewGenerationOrForADay(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(alice, hello()).Drop(SignedOut)
		r.connect(bob, hello()).Drop(SignedOut)
		r.connect(bob, hello()).Drop(HostGone)
		pass(wire.SignedOutMemory - moment)
		r.deviceRefused(alice, SignedOut)
		r.deviceRefused(bob, HostOffline)
		pass(moment)
		r.deviceRefused(alice, HostOffline)
	})
}
