package assignment

import (
	"context"
	"sync"
	"time"

	"example.com/relay/internal/pg"
)

// location is a host's assignment as of one unlocked read. Epoch 0 means none.
type location struct {
	cell      CellID
	epoch     int64
	seated    bool
	connected bool
	dormant   bool
}

const (
	// One lookup is under way at a time, and those that arrive meanwhile share
	// the next, so a wave of hosts leaves the pool to placements and to devices.
	// After lookupPatience the next leaves anyway, so that a distant database or
	// a stalled connection adds no more than that.
	lookupPatience   = 20 * time.Millisecond
	lookupsPerFlight = 250

	locateSQL = `
		SELECT n, cell, current_epoch, seated, connected, since_seated > $3::interval
		FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS asked (user_id, host_id, n), relay_locate(user_id, host_id)`
)

// lookups gathers concurrent lookups into flights.
type lookups struct {
	turn     chan struct{}
	patience time.Duration

	mu        sync.Mutex
	gathering *lookup
}

// lookup is the hosts of one flight. The first one's caller sends it.
type lookup struct {
	hosts []Host
	done  chan struct{} // closed once found and err are set
	found []location
	err   error
}

// locate reads a host's assignment. The read always begins after the call.
func (s *Store) locate(ctx context.Context, host Host) (location, error) {
	if err := checkHost(host); err != nil {
		return location{}, err
	}
	l, n := s.lookups.join(host)
	if n == 0 {
		s.sendLookup(ctx, l)
	} else {
		select {
		case <-l.done:
		case <-ctx.Done():
			return location{}, ctx.Err()
		}
	}
	return l.found[n], l.err
}

func (ls *lookups) join(host Host) (l *lookup, n int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.gathering == nil || len(ls.gathering.hosts) == lookupsPerFlight {
		ls.gathering = &lookup{done: make(chan struct{})}
	}
	l = ls.gathering
	l.hosts = append(l.hosts, host)
	return l, len(l.hosts) - 1
}

func (ls *lookups) stopGathering(l *lookup) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.gathering == l {
		ls.gathering = nil
	}
}

func (s *Store) sendLookup(ctx context.Context, l *lookup) {
	defer close(l.done)
	select {
	case s.lookups.turn <- struct{}{}:
		defer func() { <-s.lookups.turn }()
	case <-time.After(s.lookups.patience):
	}
	s.lookups.stopGathering(l)
	if len(l.hosts) > 1 { // one host's hang-up must not fail the others
		ctx = context.WithoutCancel(ctx)
	}
	l.found = make([]location, len(l.hosts))
	users, ids := hostColumns(l.hosts, func(h Host) Host { return h })
	f := pg.NewFlight("locate-host", pg.Request)
	f.Query(func(row pg.Row) error {
		var n int
		var at location
		if err := row.Scan(&n, &at.cell, &at.epoch, &at.seated, &at.connected, &at.dormant); err != nil {
			return err
		}
		l.found[n-1] = at
		return nil
	}, locateSQL, users, ids, s.cfg.Dormant)
	l.err = s.db.Send(ctx, f)
}
