package feed

import (
	"cmp"
	"fmt"
	"time"
)

// MaxPageSize is the most positions that one read covers.
const MaxPageSize = 1000

// Config sets the feed's timers. Zero values take the defaults.
type Config struct {
	// PollPeriod is how often a follower reads. Default 500 ms.
	PollPeriod time.Duration
	// SettleAfter is how long a gap holds readers before it is settled. Default 1 s.
	SettleAfter time.Duration
	// SkipAfter, if set, passes a gap of this age that a writer still holds. The
	// writer's event is then missed, so it is off by default.
	SkipAfter time.Duration
	// Retention is how long events are kept. Default 7 days.
	Retention time.Duration
	// PageSize is the most positions in one read. Default and limit MaxPageSize.
	PageSize int
}

// Validate names the first setting that is out of range.
func (c Config) Validate() error {
	switch c = c.withDefaults(); {
	case c.PollPeriod < 0:
		return fmt.Errorf("feed poll period %v: must be positive", c.PollPeriod)
	case c.SettleAfter < 0:
		return fmt.Errorf("feed settle time %v: must be positive", c.SettleAfter)
	case c.SkipAfter < 0:
		return fmt.Errorf("feed skip time %v: must be positive, or 0 for never", c.SkipAfter)
	case c.Retention <= c.SettleAfter:
		return fmt.Errorf("feed retention %v: must be longer than the settle time, %v", c.Retention, c.SettleAfter)
	case c.PageSize < 0 || c.PageSize > MaxPageSize:
		return fmt.Errorf("feed page size %d: must be from 1 to %d", c.PageSize, MaxPageSize)
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.PollPeriod = cmp.Or(c.PollPeriod, 500*time.Millisecond)
	c.SettleAfter = cmp.Or(c.SettleAfter, time.Second)
	c.Retention = cmp.Or(c.Retention, 7*24*time.Hour)
	c.PageSize = cmp.Or(c.PageSize, MaxPageSize)
	return c
}
