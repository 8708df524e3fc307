package splice

import (
	"encoding/binary"
	"math/bits"
	"strings"
	"unicode/utf8"

	"github.com/gobwas/ws"
)

const (
	finBit       = 0x80
	reservedBits = 0x70
	opcodeBits   = 0x0f
	maskBit      = 0x80
	lengthBits   = 0x7f
	length16     = 126
	length64     = 127

	maxHeaderIn  = 14
	maxHeaderOut = 10
	maxControl   = 125
)

// headerSize is the size of the unmasked header for a payload of n bytes.
func headerSize(n int) int {
	switch {
	case n < length16:
		return 2
	case n <= 0xffff:
		return 4
	default:
		return maxHeaderOut
	}
}

// putHeader writes headerSize(n) bytes to dst.
func putHeader(dst []byte, op ws.OpCode, fin bool, n int) {
	dst[0] = byte(op)
	if fin {
		dst[0] |= finBit
	}
	switch {
	case n < length16:
		dst[1] = byte(n)
	case n <= 0xffff:
		dst[1] = length16
		binary.BigEndian.PutUint16(dst[2:], uint16(n))
	default:
		dst[1] = length64
		binary.BigEndian.PutUint64(dst[2:], uint64(n))
	}
}

func appendFrame(dst []byte, op ws.OpCode, payload []byte) []byte {
	var header [maxHeaderOut]byte
	putHeader(header[:], op, true, len(payload))
	return append(append(dst, header[:headerSize(len(payload))]...), payload...)
}

// closePayload cuts reason to fit a control frame, on a character boundary.
func closePayload(code int, reason string) []byte {
	if code == codeNone {
		return nil
	}
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxControl-2)], "")
	return append(binary.BigEndian.AppendUint16(nil, uint16(code)), reason...)
}

// parseClose returns a *CloseError, or a *ProtocolError for a malformed frame.
func parseClose(payload []byte) error {
	if len(payload) == 0 {
		return &CloseError{Code: codeNone}
	}
	if len(payload) == 1 {
		return errCloseCode
	}
	code := int(binary.BigEndian.Uint16(payload))
	sendable := code >= 1000 && code <= 1003 || code >= 1007 && code <= 1014 || code >= 3000 && code <= 4999
	if !sendable {
		return errCloseCode
	}
	if !utf8.Valid(payload[2:]) {
		return errBadText
	}
	return &CloseError{Code: code, Reason: string(payload[2:])}
}

// unmask writes src XOR key to dst. It returns the key for the bytes that follow,
// and whether all were ASCII, which spares most text a second pass. dst may
// overlap src if it starts no later, so the same pass also closes the gap that a
// mask leaves.
func unmask(dst, src []byte, key uint32) (next uint32, ascii bool) {
	le := binary.LittleEndian
	wide := uint64(key)<<32 | uint64(key)
	dst = dst[:len(src)]
	var seen uint64
	i := 0
	for ; i+64 <= len(src); i += 64 {
		s, d := (*[64]byte)(src[i:i+64]), (*[64]byte)(dst[i:i+64])
		a, b, c, e := le.Uint64(s[0:])^wide, le.Uint64(s[8:])^wide, le.Uint64(s[16:])^wide, le.Uint64(s[24:])^wide
		le.PutUint64(d[0:], a)
		le.PutUint64(d[8:], b)
		le.PutUint64(d[16:], c)
		le.PutUint64(d[24:], e)
		seen |= a | b | c | e
		a, b, c, e = le.Uint64(s[32:])^wide, le.Uint64(s[40:])^wide, le.Uint64(s[48:])^wide, le.Uint64(s[56:])^wide
		le.PutUint64(d[32:], a)
		le.PutUint64(d[40:], b)
		le.PutUint64(d[48:], c)
		le.PutUint64(d[56:], e)
		seen |= a | b | c | e
	}
	for ; i+8 <= len(src); i += 8 {
		word := le.Uint64(src[i:]) ^ wide
		le.PutUint64(dst[i:], word)
		seen |= word
	}
	for ; i < len(src); i++ {
		dst[i] = src[i] ^ byte(key)
		seen |= uint64(dst[i])
		key = bits.RotateLeft32(key, -8)
	}
	return key, seen&0x8080808080808080 == 0
}
