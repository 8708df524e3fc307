package datapath

import (
	"bufio"
	"bytes"
	"slices"
	"testing"

	"github.com/gobwas/ws"
)

// A relay that damaged messages must fail the run, not post a good figure.
func TestGeneratorAcceptsOnlyTheMessageSent(t *testing.T) {
	m := newMessage(ws.OpText, 300)
	frame := func(op ws.OpCode, fin bool, p []byte) []byte { return ws.MustCompileFrame(ws.NewFrame(op, fin, p)) }
	for name, c := range map[string]struct {
		input []byte
		good  bool
	}{
		"whole":      {frame(ws.OpText, true, m.payload), true},
		"proxied":    {clientFrame(ws.OpText, m.payload), true},
		"fragmented": {slices.Concat(frame(ws.OpText, false, m.payload[:7]), frame(ws.OpContinuation, true, m.payload[7:])), true},
		"retyped":    {frame(ws.OpBinary, true, m.payload), false},
		"short":      {frame(ws.OpText, true, m.payload[:299]), false},
		"changed":    {frame(ws.OpText, true, m.masked), false},
	} {
		s := socket{in: bufio.NewReader(bytes.NewReader(c.input))}
		if err := s.expect(m); (err == nil) != c.good {
			t.Errorf("%s: %v", name, err)
		}
	}
}
