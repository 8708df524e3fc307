package session

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"example.com/relay/internal/credential"
	"example.com/relay/internal/wire"
)

// Arrival is a device whose credential is being looked up. While one is open, no
// host with its host id is idle.
type Arrival struct {
	table   *Table
	hostID  string
	revoked []deviceKey // since the lookup began, which may have missed them
}

type deviceKey struct{ user, device string }

// Arrive starts a device's accept, which the caller must [Arrival.End]. Errors
// are a [Cause].
func (t *Table) Arrive(hostID string) (*Arrival, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.draining:
		return nil, Draining
	case t.fences[hostID] > 0:
		return nil, Fenced
	case t.dead && !t.hasHostIDLocked(hostID):
		return nil, CellDead
	}
	a := &Arrival{table: t, hostID: hostID}
	t.arrivals[hostID] = append(t.arrivals[hostID], a)
	return a, nil
}

// hasHostIDLocked scans the table, which on a dead cell holds only busy hosts.
func (t *Table) hasHostIDLocked(hostID string) bool {
	for id := range t.hosts {
		if id.HostID == hostID {
			return true
		}
	}
	return false
}

// End finishes the accept, whatever came of it.
func (a *Arrival) End() {
	t := a.table
	t.mu.Lock()
	defer t.mu.Unlock()
	others := slices.DeleteFunc(t.arrivals[a.hostID], func(other *Arrival) bool { return other == a })
	if len(others) == 0 {
		delete(t.arrivals, a.hostID)
	} else {
		t.arrivals[a.hostID] = others
	}
}

// Open makes the device a pending connection and asks the host to attach. The
// caller must [Connection.Close] it. Errors are a [Cause].
func (a *Arrival) Open(device credential.Accepted) (*Connection, error) {
	t := a.table
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sessionLocked(device.Host)
	switch {
	case t.draining:
		return nil, Draining
	case s != nil && (s.leaving || s.epoch > device.Epoch):
		return nil, Leaving
	case slices.Contains(a.revoked, deviceKey{device.Host.UserID, device.DeviceID}):
		return nil, Revoked
	case s == nil || s.control == nil || s.epoch < device.Epoch || s.drainOnlyLocked():
		return nil, t.offlineLocked(device.Host)
	case len(s.connections) >= wire.MaxHostConnections:
		return nil, TooManyConnections
	}
	conn := &Connection{
		session:  s,
		id:       uuid.NewString(),
		ticket:   wire.NewToken(),
		device:   device,
		basisEnd: time.Now().Add(device.Lease),
		attached: make(chan struct{}),
	}
	conn.ctx, conn.cancel = context.WithCancelCause(context.Background())
	conn.attachTimer = time.AfterFunc(t.timers.Attach, conn.expire)
	s.connections = append(s.connections, conn)
	t.connections[conn.id] = conn
	t.counts.Pending++
	s.control.announceLocked()
	return conn, nil
}

// Revoke ends a device's connections, and refuses those being accepted.
func (t *Table) Revoke(id wire.Host, deviceID string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range t.arrivals[id.HostID] {
		a.revoked = append(a.revoked, deviceKey{id.UserID, deviceID})
	}
	s := t.sessionLocked(id)
	if s == nil {
		return
	}
	for _, conn := range slices.Clone(s.connections) {
		if conn.device.DeviceID == deviceID {
			conn.endLocked(Revoked)
		}
	}
	t.settleLocked(s.host)
}
