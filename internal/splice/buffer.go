package splice

import "sync"

// Sizes of one read. The large one takes a 64 KiB message and its header whole.
const (
	smallRead = 8 << 10
	largeRead = 128 << 10

	// sealingRoom lets a buffer also hold one read's worth of TLS records.
	sealingRoom = 4 << 10
)

var (
	smallBuffers = newBufferPool(smallRead)
	largeBuffers = newBufferPool(largeRead)
)

type bufferPool struct {
	readSize int
	pool     sync.Pool
}

func newBufferPool(readSize int) *bufferPool {
	p := &bufferPool{readSize: readSize}
	p.pool.New = func() any {
		buf := make([]byte, p.bufferSize())
		return &buf
	}
	return p
}

func (p *bufferPool) bufferSize() int { return p.readSize + sealingRoom }
func (p *bufferPool) get() *[]byte    { return p.pool.Get().(*[]byte) }
func (p *bufferPool) put(buf *[]byte) { p.pool.Put(buf) }

// poolFor returns the pool for a write of n bytes that came from one read.
func poolFor(n int) *bufferPool {
	if n <= headroom+smallRead {
		return smallBuffers
	}
	return largeBuffers
}
