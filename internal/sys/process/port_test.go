package process_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"example.com/relay/internal/sys/process"
	"example.com/relay/internal/testkit"
)

func TestTwoProcessesNeverGetTheSamePort(t *testing.T) {
	const (
		each     = 600 // by chance alone, about 40 would be the same
		childEnv = "PORT_TEST_CHILD"
	)
	ours := map[string]bool{}
	for range each {
		port, err := process.FreePort(t.Context())
		testkit.Check(t, err)
		testkit.Check(t, process.CheckPort(t.Context(), port))
		udp, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", process.LoopbackAddr(port))
		testkit.Check(t, err)
		testkit.Check(t, udp.Close())
		ours[process.LoopbackAddr(port)] = true
	}
	testkit.Equal(t, "different ports", len(ours), each)
	if os.Getenv(childEnv) != "" {
		for address := range ours {
			fmt.Println(address)
		}
		return
	}

	runtime.GC()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childEnv+"=1")
	output, err := child.Output()
	testkit.Check(t, err)
	testkit.Equal(t, "the other process's ports", strings.Count(string(output), "127.0.0.1:"), each)
	for address := range strings.FieldsSeq(string(output)) {
		if ours[address] {
			t.Errorf("both processes got %s", address)
		}
	}
}
