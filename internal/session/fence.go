package session

import (
	"errors"
	"time"

	"example.com/relay/internal/wire"
)

// Why a fence does not rise.
var (
	ErrStale       = errors.New("no active session at that epoch and generation")
	ErrUnsupported = errors.New("the control did not advertise idle rehome")
	ErrBusy        = errors.New("the host is not idle")
	ErrTooYoung    = errors.New("the control is under the minimum age")
)

// Fence keeps client work away from an idle host while it is being rehomed.
type Fence struct {
	table   *Table
	session *session
}

// RaiseFence tests that the host is idle and fences it, in one step. No timer
// lifts a fence: the caller must.
func (t *Table) RaiseFence(id wire.Host, epoch, generation int64, minAge time.Duration) (*Fence, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sessionLocked(id)
	if t.draining || s == nil || s.control == nil || s.epoch != epoch || s.generation != generation || s.drainOnlyLocked() {
		return nil, ErrStale
	}
	h := s.host
	switch {
	case !s.control.capabilities.IdleRehome:
		return nil, ErrUnsupported
	case h.fence != nil, len(s.connections) > 0, len(t.arrivals[id.HostID]) > 0, h.handshakes > 0, h.requests > 0:
		return nil, ErrBusy
	case time.Since(s.control.since) < minAge:
		return nil, ErrTooYoung
	}
	h.fence = make(chan struct{})
	t.fences[id.HostID]++
	return &Fence{table: t, session: s}, nil
}

// Lift removes the fence. If the host moved, its session ends first, so that
// the requests that waited are dropped. Call it once.
func (f *Fence) Lift(moved bool) {
	t, h := f.table, f.session.host
	t.mu.Lock()
	defer t.mu.Unlock()
	if moved && h.session == f.session && !f.session.leaving {
		f.session.endLocked(Moved)
	}
	close(h.fence)
	h.fence = nil
	if t.fences[h.id.HostID]--; t.fences[h.id.HostID] == 0 {
		delete(t.fences, h.id.HostID)
	}
	t.settleLocked(h)
}
