//go:build unix

// Package faults tests the built program under faults: processes that die or
// freeze, links that stall, a database that goes away. Clients tell a ledger what
// they see, and the ledger judges it.
//
// Tests run small by default. With -faults.full they run at full size, and the
// ones that take minutes or need PgBouncer join in; `make faults` does that.
package faults

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"example.com/relay/internal/pgtest"
)

var full = flag.Bool("faults.full", false, "run the failure cases at full size, and hold them to their recovery times")

// patience bounds a wait that has no stated limit.
const patience = 2 * time.Minute

// buildRelay returns the path of the real program, built on first use.
var buildRelay func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "relay-bin-")
	if err != nil {
		panic(err)
	}
	buildRelay = sync.OnceValues(func() (string, error) {
		program := filepath.Join(dir, "relay")
		if out, err := exec.Command("go", "build", "-o", program, "example.com/relay/cmd/relay").CombinedOutput(); err != nil {
			return "", fmt.Errorf("build relay: %w\n%s", err, out)
		}
		return program, nil
	})
	code := pgtest.Run(m)
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func relayProgram(t *testing.T) string {
	t.Helper()
	program, err := buildRelay()
	must(t, err)
	return program
}

func needFull(t *testing.T) {
	t.Helper()
	if !*full {
		t.Skip("part of `make faults`")
	}
}

func sized[T any](quick, large T) T {
	if *full {
		return large
	}
	return quick
}

// target holds a full run to a stated time. A quick run shares its machine with
// other tests, so it only has to get there.
func target(limit time.Duration) time.Duration { return sized(patience, limit) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await polls until check returns nil, and fails with its last complaint.
func await(t *testing.T, deadline time.Time, check func() error) {
	t.Helper()
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("out of time: %v", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func soon() time.Time { return time.Now().Add(patience) }

// report adds a measurement to the case's line in `make faults`.
func report(t *testing.T, format string, args ...any) {
	t.Helper()
	t.Logf("measured: "+format, args...)
}

func since(start time.Time) time.Duration { return time.Since(start).Round(100 * time.Millisecond) }
