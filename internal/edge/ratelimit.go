package edge

import (
	"sync"
	"time"
)

// generationSize bounds a RateLimiter, which holds two generations of keys.
const generationSize = 1 << 16

// A RateLimiter gives each key a token bucket, per process. A nil one allows
// everything.
//
// A bucket is just the time at which it is full again. Keys that go unused
// for a generation are forgotten, which refills them: a flood of new keys
// costs bounded memory and locks nobody out.
type RateLimiter[K comparable] struct {
	every  time.Duration
	refill time.Duration // from empty to full

	mu                sync.Mutex
	current, previous map[K]time.Time
	currentSince      time.Time
}

// NewRateLimiter allows each key burst calls at once, and one more each every.
func NewRateLimiter[K comparable](every time.Duration, burst int) *RateLimiter[K] {
	return &RateLimiter[K]{every: every, refill: every * time.Duration(max(burst, 1))}
}

// Allow takes one of key's tokens, or says how long until there is one. A
// refused call costs the key nothing.
func (l *RateLimiter[K]) Allow(key K) (ok bool, retryAfter time.Duration) {
	if l == nil {
		return true, 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.current == nil || len(l.current) >= generationSize || now.Sub(l.currentSince) >= l.refill {
		l.current, l.previous, l.currentSince = map[K]time.Time{}, l.current, now
	}
	fullAt, found := l.current[key]
	if !found {
		fullAt = l.previous[key]
	}
	if fullAt.Before(now) {
		fullAt = now
	}
	if wait := fullAt.Sub(now) + l.every - l.refill; wait > 0 {
		l.current[key] = fullAt
		return false, wait
	}
	l.current[key] = fullAt.Add(l.every)
	return true, 0
}
