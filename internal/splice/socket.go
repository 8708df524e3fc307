package splice

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// unsentLimit is how much the kernel may queue for a peer before writes wait.
const unsentLimit = 256 << 10

// Listener prepares TCP connections for use under crypto/tls: put it beneath the
// TLS listener. It lets a Conn wait without a buffer, send many records in one
// call, and see a slow peer's progress. Without it TLS works, but slowly and
// outside the Budget. Plain connections do not need it.
func Listener(inner net.Listener) net.Listener { return listener{inner} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if s := asSocket(conn); s != nil {
		return s, nil
	}
	return conn, nil
}

// wouldBlockError is temporary, so that crypto/tls keeps its partial record and
// lets the read be tried again.
type wouldBlockError struct{}

func (wouldBlockError) Error() string   { return "socket has no input" }
func (wouldBlockError) Timeout() bool   { return false }
func (wouldBlockError) Temporary() bool { return true }

var errWouldBlock error = wouldBlockError{}

// waitObserver hears about a write that has to wait for its peer.
type waitObserver interface {
	// waiting is called at the start and after each bit of progress. extra is
	// the memory that the socket itself holds for the write.
	waiting(extra int)
	stalled()
	resumed()
}

// socket is an ordinary TCP connection until a Conn adopts it. From then on
// Read never waits, and Write never times out: either would be fatal to TLS.
type socket struct {
	*net.TCPConn
	raw     syscall.RawConn
	adopted bool

	// Owned by the reader, and valid only inside raw.Read.
	fd uintptr
	// trustShortReads takes a read that did not fill its buffer to mean that the
	// socket is empty, which saves the read that would only say so. The poller
	// reports later input, but not a hang-up that came with the last bytes, so
	// whoever sets this must also read again after a short while.
	trustShortReads bool
	empty           bool

	mu       sync.Mutex // crypto/tls also writes from Read, to answer key updates
	observer waitObserver
	stall    time.Duration
	corked   bool
	records  []byte             // what was written while corked
	pending  []byte             // trySend's argument and result
	trySend  func(uintptr) bool // bound once, so that a write allocates nothing
}

// asSocket returns nil where the descriptor cannot be used directly.
func asSocket(conn net.Conn) *socket {
	if s, ok := conn.(*socket); ok {
		return s
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok || !directIO {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	return &socket{TCPConn: tcp, raw: raw}
}

func (s *socket) adopt(observer waitObserver) {
	s.adopted = true
	s.observe(observer, defaultStall)
	s.trySend = func(fd uintptr) bool {
		// The waiting path meets any error again, and reports it.
		if n, err := sendNow(fd, s.pending); err == nil {
			s.pending = s.pending[n:]
		}
		return true
	}
}

func (s *socket) observe(observer waitObserver, stall time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observer, s.stall = observer, stall
}

func (s *socket) Read(p []byte) (int, error) {
	if !s.adopted {
		return s.TCPConn.Read(p)
	}
	if s.empty {
		return 0, errWouldBlock
	}
	n, err := receiveNow(s.fd, p)
	if err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, io.EOF
	}
	s.empty = s.trustShortReads && n < len(p)
	return n, nil
}

func (s *socket) Write(p []byte) (int, error) {
	if !s.adopted {
		return s.TCPConn.Write(p)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.corked {
		s.records = append(s.records, p...)
	} else if err := s.sendLocked(p, 0); err != nil {
		return 0, err
	}
	return len(p), nil
}

// writeSealed passes p through the TLS layer above s, and sends all of its
// records in one call.
func (s *socket) writeSealed(tlsConn net.Conn, p []byte) error {
	pool := poolFor(len(p))
	buf := pool.get()
	defer pool.put(buf)
	s.mu.Lock()
	s.corked, s.records = true, (*buf)[:0]
	s.mu.Unlock()

	_, err := tlsConn.Write(p)

	s.mu.Lock()
	defer s.mu.Unlock()
	records := s.records
	s.corked, s.records = false, nil
	if err != nil {
		return err
	}
	return s.sendLocked(records, cap(records))
}

func (s *socket) sendLocked(p []byte, held int) error {
	s.pending = p
	err := s.raw.Write(s.trySend)
	p, s.pending = s.pending, nil
	if err != nil || len(p) == 0 {
		return err
	}
	return s.sendSlowlyLocked(p, held)
}

// sendSlowlyLocked waits for the peer. The kernel wakes a writer only when much
// of its queue has gone, so it also looks at the queue at intervals. A stall is
// the observer's to end, by closing the socket.
func (s *socket) sendSlowlyLocked(p []byte, held int) error {
	s.observer.waiting(held)
	defer s.observer.resumed()
	progressAt, queued := time.Now(), s.unacknowledged()
	for {
		_ = s.SetWriteDeadline(time.Now().Add(s.stall / 10))
		n, err := s.TCPConn.Write(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			_ = s.SetWriteDeadline(time.Time{})
			return err
		}
		p = p[n:]
		before := queued
		if queued = s.unacknowledged(); n > 0 || queued < before {
			progressAt = time.Now()
			s.observer.waiting(held)
		} else if time.Since(progressAt) >= s.stall {
			s.observer.stalled()
		}
	}
}

// unacknowledged is the size of the kernel's send queue, or 0 if unknown.
func (s *socket) unacknowledged() (n int) {
	_ = s.raw.Control(func(fd uintptr) { n = sendQueueSize(fd) })
	return n
}

// limitUnsent is best effort: without it the kernel's send buffer is the limit.
func (s *socket) limitUnsent(n int) {
	_ = s.raw.Control(func(fd uintptr) { setUnsentLimit(fd, n) })
}
