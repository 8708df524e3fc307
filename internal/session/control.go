package session

import (
	"time"

	"example.com/relay/internal/wire"
)

// Control is a host's proven control socket. Once it has been replaced or
// closed, its methods leave the session alone.
type Control struct {
	session      *session
	capabilities wire.Capabilities
	since        time.Time
	socket       Socket
	reconnected  bool

	// Guarded by the table's mutex.
	lastPong  time.Time
	nextPing  time.Time
	pingSent  time.Time // zero once answered
	pingStamp wire.Time
	adopted   bool // a pong has shown that the host has dealt with the ack
	drainSent bool
}

// lock takes the table's mutex and reports whether c is still its session's control.
func (c *Control) lock() bool {
	c.session.table.mu.Lock()
	return c.session.control == c
}

func (c *Control) unlock() { c.session.table.mu.Unlock() }

// Host names the control's host.
func (c *Control) Host() wire.Host { return c.session.host.id }

// Reconnected reports whether the host had lost or given up an earlier control
// here, as opposed to arriving or renewing its lease.
func (c *Control) Reconnected() bool { return c.reconnected }

// Current reports whether c is still its session's control.
func (c *Control) Current() bool {
	defer c.unlock()
	return c.lock()
}

// DrainOnly reports whether the session may no longer authorize new devices.
func (c *Control) DrainOnly() bool {
	defer c.unlock()
	return !c.lock() || c.session.drainOnlyLocked()
}

// Pong records a sign of life. It returns the round trip if stamp answers the
// latest ping.
func (c *Control) Pong(stamp wire.Time) (rtt time.Duration, timed bool) {
	defer c.unlock()
	if !c.lock() {
		return 0, false
	}
	c.lastPong = time.Now()
	if !c.adopted {
		c.adopted = true
		c.announceLocked()
	}
	if stamp != c.pingStamp || c.pingSent.IsZero() {
		return 0, false
	}
	rtt, c.pingSent = c.lastPong.Sub(c.pingSent), time.Time{}
	return rtt, true
}

// Refresh records a newly verified JWT.
func (c *Control) Refresh(expiry time.Time) {
	defer c.unlock()
	if s := c.session; c.lock() {
		s.tokenExpiry, s.unverifiable = s.table.monotonic(expiry), false
		s.armLocked()
	}
}

// RefreshUnverifiable records that the cell could not check a refresh. If the
// session then runs out, the host is not told that its credential was bad.
func (c *Control) RefreshUnverifiable() {
	defer c.unlock()
	if c.lock() {
		c.session.unverifiable = true
	}
}

// Drop closes the control and leaves its session orphaned. The cause
// [SignedOut] is remembered for the host's devices.
func (c *Control) Drop(cause Cause) {
	defer c.unlock()
	if !c.lock() {
		return
	}
	s := c.session
	if cause.Name == SignedOut.Name {
		s.table.rememberSignOutLocked(s.host.id)
	}
	s.orphanLocked(cause)
	s.table.settleLocked(s.host)
}

func (c *Control) pingLocked(now time.Time) {
	c.pingSent, c.pingStamp = now, wire.At(c.session.table.now())
	c.socket.Send(wire.Ping{T: c.pingStamp})
}

// announceLocked sends whatever the host has yet to be told, if it can take it.
func (c *Control) announceLocked() {
	if !c.adopted || c.drainSent {
		return
	}
	s := c.session
	for _, conn := range s.connections {
		if !conn.announced {
			conn.announced = true
			c.socket.Send(conn.announcement())
		}
	}
	if s.leaving {
		c.drainLocked(s.grace)
	}
}

func (c *Control) drainLocked(grace time.Duration) {
	c.drainSent = true
	c.socket.Send(wire.Drain{GraceMs: grace.Milliseconds()})
}
