package session

import (
	"context"
	"time"

	"example.com/relay/internal/wire"
)

const (
	// maxRunningRequests keeps one host from taking a cell's whole pool.
	maxRunningRequests = 4
	// maxRequests includes those that wait. A host sends its queued revokes at once.
	maxRequests = 128

	droppedControlGone = "request-control-gone"
	droppedTooLate     = "reply-too-late"
)

// Reply answers a request.
type Reply struct {
	Message wire.Message
	// Then, if set, runs after the message has been sent or given up on.
	Then func()
}

// Serve runs work on a goroutine of its own and sends the reply on c. It returns
// false, and does nothing, if the host has too many requests under way.
//
// Requests that name the same device run in the order of their arrival, on
// whichever control: a stalled link delivers an install and the revoke that
// followed it together.
//
// work waits for its turn and for any fence, and is skipped if the control goes
// meanwhile. Its context ends early enough for a failure to reach the host in
// time, and may have ended before it starts. A reply that could come after the
// host's own timeout is dropped, since older hosts close on one.
func (c *Control) Serve(deviceID string, work func(ctx context.Context) Reply) bool {
	defer c.unlock()
	t, h := c.session.table, c.session.host
	if !c.lock() {
		t.onDrop(droppedControlGone)
		return true
	}
	if h.requests >= maxRequests {
		return false
	}
	if h.requests == 0 {
		h.running = make(chan struct{}, maxRunningRequests)
		h.latest = map[string]chan struct{}{}
	}
	h.requests++
	earlier, finished := h.latest[deviceID], make(chan struct{})
	if deviceID != "" {
		h.latest[deviceID] = finished
	}
	now, fence, running := time.Now(), h.fence, h.running
	t.requests.Go(func() {
		defer t.finishRequest(h, deviceID, finished)
		ctx, cancel := context.WithDeadline(t.work, now.Add(t.timers.Request/10*8))
		defer cancel()
		await(ctx, fence)
		await(ctx, earlier)
		select {
		case running <- struct{}{}:
			defer func() { <-running }()
		case <-ctx.Done():
		}
		if !c.Current() {
			t.onDrop(droppedControlGone)
			return
		}
		reply := work(ctx)
		if time.Since(now) < t.timers.Request/10*9 {
			c.socket.Send(reply.Message)
		} else {
			t.onDrop(droppedTooLate)
		}
		if reply.Then != nil {
			reply.Then()
		}
	})
	return true
}

// await returns at once if there is no event to wait for.
func await(ctx context.Context, event <-chan struct{}) {
	if event != nil {
		select {
		case <-event:
		case <-ctx.Done():
		}
	}
}

func (t *Table) finishRequest(h *host, deviceID string, finished chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(finished)
	if h.latest[deviceID] == finished {
		delete(h.latest, deviceID)
	}
	if h.requests--; h.requests == 0 {
		h.running, h.latest = nil, nil
	}
	t.settleLocked(h)
}
