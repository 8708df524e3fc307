package splice

import (
	"encoding/binary"

	"github.com/gobwas/ws"
)

// headroom is the space that a buffer keeps before its input, for the header of
// a fragment whose own header came in an earlier read. Every later frame brings
// a longer header than the one that replaces it.
const headroom = maxHeaderOut

// decoder checks and unmasks a client's frames as they arrive, cut at any byte.
type decoder struct {
	onPing func(payload []byte)

	header     [maxHeaderIn]byte // a header that a read cut short
	headerHave int

	// The current frame.
	inFrame   bool
	op        ws.OpCode
	fin       bool
	key       uint32
	remaining int
	control   []byte // a control payload that a read cut short

	// The current message.
	kind    ws.OpCode // OpText or OpBinary; OpContinuation between messages
	size    int
	started bool // some of it has been passed on
	text    textChecker
}

// next consumes input up to the next run of message bytes, which it leaves
// masked for take. It handles the control frames on the way. It reports
// ok=false once the input is used up.
func (d *decoder) next(in []byte, limit int) (run, rest []byte, ok bool, err error) {
	for {
		if !d.inFrame {
			if in, err = d.readHeader(in, limit); err != nil || !d.inFrame {
				return nil, nil, false, err
			}
		}
		n := min(d.remaining, len(in))
		if n == 0 && d.remaining > 0 {
			return nil, nil, false, nil
		}
		run, in = in[:n], in[n:]
		d.remaining -= n
		d.inFrame = d.remaining > 0
		if d.op.IsControl() {
			if err := d.readControl(run); err != nil {
				return nil, nil, false, err
			}
		} else if n > 0 || d.fin {
			return run, in, true, nil
		}
	}
}

// take unmasks the run that next returned into dst, and gives the opcode and
// final bit of a frame that would carry it.
func (d *decoder) take(dst, run []byte) (op ws.OpCode, last bool, err error) {
	var ascii bool
	d.key, ascii = unmask(dst, run, d.key)
	last = d.fin && !d.inFrame
	if d.kind == ws.OpText && (!ascii || d.text.insideCharacter()) && !d.text.accept(dst[:len(run)], last) {
		return 0, false, errBadText
	}
	if !d.started {
		op = d.kind
	}
	d.started = !last
	if last {
		d.kind, d.size = ws.OpContinuation, 0
	}
	return op, last, nil
}

// reframe turns the client frames in buf[headroom:] into server frames, in
// place. With an error it still returns the frames that came before the fault.
func (d *decoder) reframe(buf []byte, limit int) (frames []byte, payload int, err error) {
	in := buf[headroom:]
	start, end := 0, 0
	for {
		run, rest, ok, err := d.next(in, limit)
		if !ok {
			return buf[start:end], payload, err
		}
		in = rest
		size := headerSize(len(run))
		if end == 0 {
			// The first payload stays where it is.
			start = len(buf) - len(rest) - len(run) - size
			end = start
		}
		op, last, err := d.take(buf[end+size:], run)
		if err != nil {
			return buf[start:end], payload, err
		}
		putHeader(buf[end:], op, last, len(run))
		end += size + len(run)
		payload += len(run)
	}
}

// readHeader starts a frame if in completes its header.
func (d *decoder) readHeader(in []byte, limit int) (rest []byte, err error) {
	header, had := in, d.headerHave
	if had > 0 {
		header = d.header[:had+copy(d.header[had:], in)]
	}
	size := 2
	if len(header) >= size {
		if err := d.checkStart(header[0], header[1]); err != nil {
			return nil, err
		}
		switch header[1] & lengthBits {
		case length16:
			size = 8
		case length64:
			size = maxHeaderIn
		default:
			size = 6
		}
	}
	if len(header) < size {
		d.headerHave = copy(d.header[:], header)
		return nil, nil
	}
	d.headerHave = 0

	length := uint64(header[1] & lengthBits)
	switch length {
	case length16:
		if length = uint64(binary.BigEndian.Uint16(header[2:])); length < length16 {
			return nil, errLength
		}
	case length64:
		if length = binary.BigEndian.Uint64(header[2:]); length <= 0xffff || length>>63 != 0 {
			return nil, errLength
		}
	}
	d.op, d.fin = ws.OpCode(header[0]&opcodeBits), header[0]&finBit != 0
	if d.op.IsData() {
		if length+uint64(d.size) > uint64(limit) {
			return nil, ErrTooBig
		}
		d.size += int(length)
		if d.op != ws.OpContinuation {
			d.kind = d.op
		}
	}
	d.key = binary.LittleEndian.Uint32(header[size-4:])
	d.inFrame, d.remaining = true, int(length)
	return in[size-had:], nil
}

// checkStart judges the first two bytes of a header.
func (d *decoder) checkStart(first, second byte) error {
	if first&reservedBits != 0 {
		return errReservedBits
	}
	if second&maskBit == 0 {
		return errUnmasked
	}
	switch ws.OpCode(first & opcodeBits) {
	case ws.OpText, ws.OpBinary:
		if d.kind != ws.OpContinuation {
			return errUnfinished
		}
	case ws.OpContinuation:
		if d.kind == ws.OpContinuation {
			return errStrayFragment
		}
	case ws.OpClose, ws.OpPing, ws.OpPong:
		if first&finBit == 0 || second&lengthBits > maxControl {
			return errControlFrame
		}
	default:
		return errReservedOpcode
	}
	return nil
}

func (d *decoder) readControl(run []byte) error {
	d.key, _ = unmask(run, run, d.key)
	if d.inFrame || d.control != nil {
		d.control = append(d.control, run...)
		if d.inFrame {
			return nil
		}
		run, d.control = d.control, nil
	}
	if d.op == ws.OpClose {
		return parseClose(run)
	}
	if d.op == ws.OpPing {
		d.onPing(run)
	}
	return nil
}
