package splice

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// DefaultBudget is the size of a Budget that was given none.
const DefaultBudget = 64 << 20

// Budget bounds the memory that all splices hold for peers that are behind.
//
// A write that the kernel takes at once never touches it, so stalled splices
// cannot starve healthy ones. Past half the limit every splice reads in small
// pieces. Past the limit, those that have gone longest without progress end.
type Budget struct {
	limit int64
	held  atomic.Int64 // changed under mu

	mu      sync.Mutex
	waiters list.List // of *direction, the longest without progress first
}

// NewBudget returns a budget of limit bytes, or of DefaultBudget for 0.
func NewBudget(limit int64) *Budget {
	if limit <= 0 {
		limit = DefaultBudget
	}
	return &Budget{limit: limit}
}

// Held is the memory held by writes that are waiting now, in bytes.
func (b *Budget) Held() int64 { return b.held.Load() }

func (b *Budget) tight() bool { return b.held.Load() > b.limit/2 }

// charge records that d holds size bytes and has just made progress. It returns
// the directions that have to end to make room.
func (b *Budget) charge(d *direction, size int) (evicted []*direction) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.releaseLocked(d)
	d.charge, d.waiter = int64(size), b.waiters.PushBack(d)
	b.held.Add(d.charge)
	for b.held.Load() > b.limit {
		oldest := b.waiters.Front().Value.(*direction)
		b.releaseLocked(oldest)
		evicted = append(evicted, oldest)
	}
	return evicted
}

func (b *Budget) release(d *direction) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.releaseLocked(d)
}

func (b *Budget) releaseLocked(d *direction) {
	if d.waiter != nil {
		b.waiters.Remove(d.waiter)
		b.held.Add(-d.charge)
		d.waiter = nil
	}
}
