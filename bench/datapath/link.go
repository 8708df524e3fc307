package datapath

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/gobwas/ws"
)

const (
	dialTimeout = 30 * time.Second
	// linkBuffer takes the largest batch in one read.
	linkBuffer = 80 << 10
)

var errCorrupt = errors.New("a message arrived changed")

// link is one end of a pair, in whatever protocol its relay speaks.
type link interface {
	net.Conn
	// encode frames one message. A sample does this once, and resends the bytes.
	encode(m message) []byte
	// expect reads one message and checks every byte of it.
	expect(m message) error
}

type message struct {
	op              ws.OpCode
	payload, masked []byte
}

var mask = [4]byte{0x5b, 0xc2, 0x19, 0xe7}

// newMessage is printable ASCII, like the base64 that the apps send as text.
func newMessage(op ws.OpCode, size int) message {
	m := message{op: op, payload: make([]byte, size)}
	for i := range m.payload {
		m.payload[i] = byte('!' + i%89)
	}
	m.masked = bytes.Clone(m.payload)
	ws.Cipher(m.masked, mask, 0)
	return m
}

// socket is a WebSocket client that costs as little as possible, since the
// generator must keep ahead of the relay.
type socket struct {
	net.Conn
	in *bufio.Reader
}

func dialSocket(ctx context.Context, url string, secure *tls.Config, header http.Header, bufferSize int) (*socket, error) {
	dialer := ws.Dialer{Timeout: dialTimeout, TLSConfig: secure, Header: ws.HandshakeHeaderHTTP(header)}
	// No relay here speaks first, so nothing can be left in Dial's buffer.
	conn, _, _, err := dialer.Dial(ctx, "ws"+strings.TrimPrefix(url, "http"))
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", url, err)
	}
	return &socket{conn, bufio.NewReaderSize(conn, bufferSize)}, nil
}

func clientFrame(op ws.OpCode, payload []byte) []byte {
	return ws.MustCompileFrame(ws.MaskFrameWith(ws.NewFrame(op, true, payload), mask))
}

func (s *socket) encode(m message) []byte { return clientFrame(m.op, m.payload) }

func (s *socket) expect(m message) error {
	for have, op := 0, m.op; ; op = ws.OpContinuation {
		header, payload, err := s.dataFrame()
		if err != nil {
			return err
		}
		want := m.payload[have:]
		if header.Masked { // a TCP proxy passes the sender's frame on
			want = m.masked[have:]
		}
		if header.OpCode != op || !bytes.HasPrefix(want, payload) || header.Fin && len(payload) != len(want) {
			return errCorrupt
		}
		if have += len(payload); header.Fin {
			return nil
		}
	}
}

// dataFrame answers pings. The payload is valid until the next read.
func (s *socket) dataFrame() (ws.Header, []byte, error) {
	for {
		start, err := s.in.Peek(2)
		if err != nil {
			return ws.Header{}, nil, err
		}
		h := ws.Header{Fin: start[0]&0x80 != 0, OpCode: ws.OpCode(start[0] & 0x0f), Masked: start[1]&0x80 != 0}
		size, length := 2, int(start[1]&0x7f)
		if length >= 126 {
			if size = 4; length == 127 {
				size = 10
			}
			if start, err = s.in.Peek(size); err != nil {
				return h, nil, err
			}
			if length = int(binary.BigEndian.Uint16(start[2:])); size == 10 {
				length = int(binary.BigEndian.Uint32(start[6:]))
			}
		}
		if h.Masked {
			size += len(mask)
		}
		frame, err := s.in.Peek(size + length)
		if err != nil {
			return h, nil, err
		}
		_, _ = s.in.Discard(len(frame))
		switch payload := frame[size:]; h.OpCode {
		case ws.OpClose:
			code, reason := ws.ParseCloseFrameData(payload)
			return h, nil, fmt.Errorf("closed with %d %q", code, reason)
		case ws.OpPing:
			if _, err := s.Write(clientFrame(ws.OpPong, payload)); err != nil {
				return h, nil, err
			}
		default:
			return h, payload, nil
		}
	}
}
