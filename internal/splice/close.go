package splice

import (
	"crypto/tls"
	"io"
	"math"
	"time"

	"github.com/gobwas/ws"
)

const (
	// closeGrace is how long a closing connection waits for its peer.
	closeGrace = time.Second
	// lingerStalls caps a patient close, in multiples of its patience.
	lingerStalls = 6

	reasonBacklog = "not reading"
)

// Close sends what is queued and then a close frame, and drops TCP when the peer
// does or after 1 s. It returns at once and ends any read. Only the first call
// counts.
func (c *Conn) Close(code int, reason string) { c.close(ErrClosed, code, reason, 0) }

// close with patience keeps the connection past closeGrace for as long as the
// peer takes some of what is left at least that often.
func (c *Conn) close(cause error, code int, reason string, patience time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeLocked(cause, code, reason, patience)
}

func (c *Conn) closeLocked(cause error, code int, reason string, patience time.Duration) {
	if c.closed != nil {
		return
	}
	c.closed = cause
	c.queue = appendFrame(c.queue, ws.OpClose, closePayload(code, reason))
	c.hasQueue.Store(true)
	c.windDownLocked(patience)
	go c.finish()
}

// windDown ends reads and starts the clock on writes, but still allows a write
// of what was read before.
func (c *Conn) windDown(patience time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.windDownLocked(patience)
}

func (c *Conn) windDownLocked(patience time.Duration) {
	if c.interrupted.Swap(true) {
		return
	}
	_ = c.tcp.SetReadDeadline(longAgo)
	if c.socket == nil {
		c.dropTimer = time.AfterFunc(closeGrace, c.drop)
		return
	}
	// Let the kernel take the rest of a waiting write and the close frame, so
	// that a peer which reads again still learns why it was closed.
	c.socket.limitUnsent(math.MaxInt32)
	if patience == 0 {
		c.dropTimer = time.AfterFunc(closeGrace, c.drop)
		return
	}
	go c.linger(patience)
}

// linger drops the connection closeGrace after the peer has everything, or when
// it stops making progress.
func (c *Conn) linger(patience time.Duration) {
	defer c.drop()
	tick := time.NewTicker(closeGrace)
	defer tick.Stop()
	start := time.Now()
	progressAt, queued := start, c.socket.unacknowledged()
	for {
		select {
		case <-c.done:
			return
		case <-tick.C:
		}
		before := queued
		if queued = c.socket.unacknowledged(); queued < before {
			progressAt = time.Now()
		} else if queued == 0 || time.Since(progressAt) >= patience {
			return
		}
		if time.Since(start) >= lingerStalls*patience {
			return
		}
	}
}

func (c *Conn) finish() {
	c.writing.Lock()
	c.sendQueueLocked()
	if secure, ok := c.stream.(*tls.Conn); ok {
		_ = secure.CloseWrite()
	}
	if half, ok := c.tcp.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	c.writing.Unlock()

	// Closing a socket that has unread input resets it, which throws away
	// whatever the peer has not yet received.
	c.reading.Lock()
	_ = c.tcp.SetReadDeadline(time.Time{})
	var input io.Reader = c.tcp
	if c.socket != nil {
		input = c.socket.TCPConn
	}
	c.reading.Unlock()
	_, _ = io.Copy(io.Discard, input)

	c.drop()
	c.mu.Lock()
	if c.dropTimer != nil {
		c.dropTimer.Stop()
	}
	c.mu.Unlock()
	close(c.done)
}

// drop fails every read and write, and waits for those in progress to return.
func (c *Conn) drop() { _ = c.tcp.Close() }

func (c *Conn) closeCause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed == nil {
		return ErrClosed
	}
	return c.closed
}
