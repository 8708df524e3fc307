package process

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// The range lies below the ports that kernels give to outgoing connections,
// so that none of those takes a server's port while the server restarts.
const (
	portFirst = 15000
	portCount = 17000
	portTries = 200
)

// reservations keeps the sockets from the garbage collector, which would close them.
var reservations sync.Map

// FreePort returns a loopback port that is free now, and that no running process has had from it.
//
// A port lies unbound until its server starts, and whenever that restarts. So only even
// ports are given, and the next UDP port stays bound, as a mark that the kernel removes
// when we exit. The port's own UDP side is left to servers of HTTP/3.
func FreePort(ctx context.Context) (int, error) {
	var lastErr error
	for range portTries {
		port := portFirst + 2*rand.IntN(portCount/2)
		var mark net.PacketConn
		if mark, lastErr = new(net.ListenConfig).ListenPacket(ctx, "udp", LoopbackAddr(port+1)); lastErr != nil {
			continue
		}
		if lastErr = CheckPort(ctx, port); lastErr == nil {
			reservations.Store(port, mark)
			return port, nil
		}
		_ = mark.Close()
	}
	return 0, fmt.Errorf("no free loopback port in %d tries: %w", portTries, lastErr)
}

// CheckPort returns an error if a server could not listen on the loopback port now.
func CheckPort(ctx context.Context, port int) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", LoopbackAddr(port))
	if err != nil {
		return err
	}
	return listener.Close()
}

// LoopbackAddr returns the host:port form of a loopback port.
func LoopbackAddr(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
