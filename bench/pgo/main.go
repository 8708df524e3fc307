// Command pgo writes the profile that guides the compiler when it builds relay.
//
// The profile holds one call. crypto/tls allocates a small reader each time that
// it turns to its socket, only because bytes.Buffer.ReadFrom is too large to
// inline. Marking that call as hot inlines it, and the reader stays on the stack.
// A recorded profile would not do: it also inlines the caller, and the
// allocation returns.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"go/build"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/pprof/profile"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: pgo FILE")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(path string) error {
	offset, err := callOffset()
	if err != nil {
		return err
	}
	caller := &profile.Function{ID: 1, Name: "crypto/tls.(*Conn).readFromUntil", StartLine: 1}
	callee := &profile.Function{ID: 2, Name: "bytes.(*Buffer).ReadFrom", StartLine: 1}
	stack := []*profile.Location{
		{ID: 1, Line: []profile.Line{{Function: callee, Line: 1}}},
		{ID: 2, Line: []profile.Line{{Function: caller, Line: 1 + int64(offset)}}},
	}
	hot := profile.Profile{
		SampleType: []*profile.ValueType{{Type: "samples", Unit: "count"}},
		Sample:     []*profile.Sample{{Location: stack, Value: []int64{1}}},
		Location:   stack,
		Function:   []*profile.Function{caller, callee},
	}
	var encoded bytes.Buffer
	if err := hot.WriteUncompressed(&encoded); err != nil {
		return err
	}
	return os.WriteFile(path, encoded.Bytes(), 0o644) //nolint:gosec // a source file, named by the Makefile
}

// callOffset counts the lines from the start of the caller to the call, which
// is how a profile names a call.
func callOffset() (int, error) {
	source, err := os.ReadFile(filepath.Join(build.Default.GOROOT, "src", "crypto", "tls", "conn.go"))
	if err != nil {
		return 0, fmt.Errorf("read Go's source: %w", err)
	}
	_, rest, _ := strings.Cut(string(source), "\nfunc (c *Conn) readFromUntil(")
	body, _, _ := strings.Cut(rest, "\n}\n")
	offset := slices.IndexFunc(strings.Split(body, "\n"), func(line string) bool { return strings.Contains(line, ".ReadFrom(") })
	if offset < 0 {
		return 0, errors.New("crypto/tls no longer calls ReadFrom in readFromUntil: see whether it still allocates, and if not delete the profile")
	}
	return offset, nil
}
