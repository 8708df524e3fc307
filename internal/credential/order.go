package credential

import (
	"context"
	"errors"
	"fmt"

	"example.com/relay/internal/pg"
	"example.com/relay/internal/wire"
)

const (
	beginChangeSQL  = `SELECT relay_begin_device_change($1, $2, $3, $4, $5)`
	overtakenFormat = "overtaken by change %d"
	// Each try that loses does so to a change that succeeded.
	changeTries = 64
)

// change is a write to one device.
type change struct {
	name      string // of its flight
	host      wire.Host
	deviceID  string
	wholeUser bool // its statement takes the user's lock for itself alone
}

// apply sends c's flight so that it cannot land after a change that was made
// once it had left. A network can deliver a flight long after its sender gave
// up, and a late install would undo the revoke that followed it.
//
// The flight carries the highest change number that this store has seen. A
// sender that is overtaken and still waiting sends it anew; a late flight has
// nobody to do so. The cell orders the requests that are still waiting.
func (s *Store) apply(ctx context.Context, c change, sql string, onRow func(pg.Row) error, args ...any) (err error) {
	for range changeTries {
		var number int64
		f := pg.NewFlight(c.name, pg.Request)
		f.Query(pg.Into(&number), beginChangeSQL, c.host.UserID, c.host.HostID, c.deviceID, s.seenChange.Load(), c.wholeUser)
		f.Query(onRow, sql, args...)
		err = s.db.Send(ctx, f)
		overtaken := false
		if refusal, ok := errors.AsType[pg.Refusal](err); ok {
			_, scanErr := fmt.Sscanf(string(refusal), overtakenFormat, &number)
			overtaken = scanErr == nil
		}
		s.see(number)
		if !overtaken {
			break
		}
	}
	return err
}

func (s *Store) see(number int64) {
	for seen := s.seenChange.Load(); seen < number && !s.seenChange.CompareAndSwap(seen, number); {
		seen = s.seenChange.Load()
	}
}
