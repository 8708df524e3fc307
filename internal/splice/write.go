package splice

import (
	"errors"
	"os"
	"time"

	"github.com/gobwas/ws"
)

// queueLimit is how much may wait in a Conn's queue before more is refused.
const queueLimit = 256 << 10

// WriteText queues a copy of one text message, and returns without waiting for
// the network. Messages leave in order, before any spliced traffic or close
// frame that follows. Do not call it once a Splice runs.
//
// A peer that lets 256 KiB queue up, or takes nothing for 10 s, is closed with
// 4429. The error is ErrClosed or ErrBacklog.
func (c *Conn) WriteText(message []byte) error { return c.enqueue(ws.OpText, message) }

func (c *Conn) enqueue(op ws.OpCode, payload []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) >= queueLimit {
		c.closeLocked(ErrBacklog, codeLimit, reasonBacklog, 0)
	}
	if c.closed != nil {
		return c.closed
	}
	c.queue = appendFrame(c.queue, op, payload)
	c.hasQueue.Store(true)
	if !c.flushing {
		// A goroutine of its own also keeps the deep stack of a TLS write off
		// the reader, which lives as long as the connection.
		c.flushing = true
		go c.flush()
	}
	return nil
}

func (c *Conn) flush() {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	c.flushing = false
	c.mu.Unlock()
	c.sendQueueLocked()
}

// forward writes whole frames after whatever is queued, and waits for the peer.
func (c *Conn) forward(frames []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.hasQueue.Load() {
		c.sendQueueLocked()
	}
	c.sendLocked(frames)
	return c.writeErr
}

// sendQueueLocked needs c.writing.
func (c *Conn) sendQueueLocked() {
	c.mu.Lock()
	frames, closed := c.queue, c.closed
	c.queue = nil
	c.hasQueue.Store(false)
	c.mu.Unlock()
	c.sendLocked(frames)
	if c.writeErr == nil {
		c.writeErr = closed // nothing may follow a close frame
	}
}

// sendLocked needs c.writing. A failure is left for the reader to find, after
// the input that the peer sent before it went away.
func (c *Conn) sendLocked(p []byte) {
	switch {
	case c.writeErr != nil || len(p) == 0:
	case c.socket == nil:
		c.writeErr = c.sendBlockingLocked(p)
	case c.secure():
		c.writeErr = c.socket.writeSealed(c.stream, p)
	default:
		_, c.writeErr = c.socket.Write(p)
	}
}

// sendBlockingLocked can only see progress as a small write that completes.
func (c *Conn) sendBlockingLocked(p []byte) error {
	for len(p) > 0 {
		_ = c.stream.SetWriteDeadline(time.Now().Add(c.stall))
		n, err := c.stream.Write(p[:min(len(p), smallRead)])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.observer.stalled()
		}
		if err != nil {
			return err
		}
		p = p[n:]
	}
	return nil
}

func (c *Conn) observe(observer waitObserver, stall time.Duration) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.observer, c.stall = observer, stall
	if c.socket != nil {
		c.socket.observe(observer, stall)
	}
}

// unspliced observes the writes of a Conn that is not in a Splice.
type unspliced struct{ conn *Conn }

func (unspliced) waiting(int) {}
func (unspliced) resumed()    {}
func (u unspliced) stalled()  { u.conn.close(ErrBacklog, codeLimit, reasonBacklog, 0) }
