package admin

import (
	"math"
	"time"
)

// Millis is a length of time on the wire.
type Millis int64

// ToMillis rounds d down.
func ToMillis(d time.Duration) Millis { return Millis(d.Milliseconds()) }

// Duration saturates, so that a huge value is refused as one and cannot wrap
// round into a valid one.
func (m Millis) Duration() time.Duration {
	const most = math.MaxInt64 / Millis(time.Millisecond)
	return time.Duration(max(min(m, most), -most)) * time.Millisecond
}
