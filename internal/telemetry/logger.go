package telemetry

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/rs/zerolog"
)

// NewLogger writes one JSON object per line, with the keys that Cloud Logging
// understands: severity, time and message. It is safe for concurrent use
// whatever w is.
func NewLogger(w io.Writer, level zerolog.Level) zerolog.Logger {
	return zerolog.New(&lineWriter{out: w}).Level(level)
}

// lineWriter rewrites the start of each line. zerolog can rename its keys
// only through globals, which would reach every logger in the process.
type lineWriter struct {
	mu   sync.Mutex
	out  io.Writer
	line []byte
}

func (w *lineWriter) Write(event []byte) (int, error) { return w.WriteLevel(zerolog.NoLevel, event) }

func (w *lineWriter) WriteLevel(level zerolog.Level, event []byte) (int, error) {
	rest, hadLevel := bytes.CutPrefix(event, []byte(`{"level":"`+level.String()+`"`))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.line = fmt.Appendf(w.line[:0], `{"severity":"%s","time":"%s"`,
		severity(level), time.Now().UTC().Format("2006-01-02T15:04:05.000Z"))
	if !hadLevel {
		if rest = bytes.TrimPrefix(rest, []byte("{")); !bytes.HasPrefix(rest, []byte("}")) {
			w.line = append(w.line, ',')
		}
	}
	w.line = appendInert(w.line, rest)
	if _, err := w.out.Write(w.line); err != nil {
		return 0, err
	}
	return len(event), nil
}

// appendInert escapes what JSON allows raw but a terminal would obey: DEL,
// the C1 controls and the marks that reorder text.
func appendInert(line, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if r >= 0x7f && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			line = fmt.Appendf(line, `\u%04x`, r)
		} else {
			line = append(line, text[:size]...)
		}
		text = text[size:]
	}
	return line
}

func severity(level zerolog.Level) string {
	switch level {
	case zerolog.TraceLevel:
		return "DEBUG"
	case zerolog.WarnLevel:
		return "WARNING"
	case zerolog.FatalLevel, zerolog.PanicLevel:
		return "CRITICAL"
	case zerolog.NoLevel:
		return "DEFAULT"
	default:
		return strings.ToUpper(level.String())
	}
}
