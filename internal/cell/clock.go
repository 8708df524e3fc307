package cell

import (
	"sync/atomic"
	"time"
)

// clock is the process's wall clock, corrected to the database's. The oldest
// hosts allow no skew in a challenge, so a cell whose clock is off would
// otherwise lock them out.
type clock struct {
	local      func() time.Time
	correction atomic.Int64
}

func (c *clock) offset() time.Duration { return time.Duration(c.correction.Load()) }

func (c *clock) now() time.Time { return c.local().Add(c.offset()) }

// observe takes a reading of the database's clock that was made between sent and
// received. It corrects by the least that explains the reading, so a slow round
// trip is not mistaken for skew.
func (c *clock) observe(sent, database, received time.Time) {
	var correction time.Duration
	if database.Before(sent) {
		correction = database.Sub(sent)
	} else if database.After(received) {
		correction = database.Sub(received)
	}
	c.correction.Store(int64(correction))
}
