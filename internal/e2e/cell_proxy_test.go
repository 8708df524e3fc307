package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"example.com/relay/internal/edge"
	"example.com/relay/internal/faultproxy"
	"example.com/relay/internal/fleettest"
	"example.com/relay/internal/node"
	"example.com/relay/internal/orcatest"
	"example.com/relay/internal/wire"
)

func TestF24OnlyConfiguredProxiesAreBelieved(t *testing.T) {
	t.Parallel()
	const allowance = 3
	phones := cellLoad(20, 100)
	r := startCells(t, func(cfg *node.Config) {
		cfg.Limits = edge.AddressLimits{PerMinute: allowance}
		if cfg.Cell.ID == "us-1" {
			cfg.Limits.Proxies, _ = edge.ParseProxies("127.0.0.1")
		}
	}, fleettest.US1, fleettest.US2)
	path := wire.PathConnect + r.host().HostID
	admitted := func(cell string, address func(phone int) string) (n int) {
		for phone := range phones {
			switch got := r.Orca().Upgrade(t, r.Cell(cell).URL+path, http.Header{"X-Forwarded-For": {address(phone)}}); got.Status {
			case http.StatusSwitchingProtocols:
				n++
			case http.StatusTooManyRequests:
			default:
				t.Fatalf("upgrade got %v", got)
			}
		}
		return n
	}
	own := func(phone int) string { return fmt.Sprint("203.0.113.", phone) }
	if got := admitted("us-1", own); got != phones {
		t.Errorf("%d of %d phones came through a trusted proxy", got, phones)
	}
	// One more attempt is earned every 20 s.
	if got := admitted("us-1", func(phone int) string { return own(phone) + ", 198.51.100.1" }); got < allowance || got > allowance+2 {
		t.Errorf("one client behind the proxy got %d upgrades, want %d", got, allowance)
	}
	if got := admitted("us-2", own); got < allowance || got > allowance+2 {
		t.Errorf("a direct client with its own header got %d upgrades, want %d", got, allowance)
	}
}

// idleCutter is a listener whose connections fail after a spell with no traffic.
type idleCutter struct {
	net.Listener
	idle time.Duration
}

type idleCutConn struct {
	net.Conn
	idle time.Duration
	cut  *time.Timer
}

func (l idleCutter) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return idleCutConn{conn, l.idle, time.AfterFunc(l.idle, func() { _ = conn.Close() })}, nil
}

func (c idleCutConn) Write(p []byte) (int, error) {
	c.cut.Reset(c.idle)
	return c.Conn.Write(p)
}

func TestF25ProxyRewritesHostAndCutsConnections(t *testing.T) {
	t.Parallel()
	r := startCells(t, func(cfg *node.Config) {
		cfg.Cell.Timers.Ping, cfg.Cell.Splice.Ping = 100*time.Millisecond, 100*time.Millisecond
	})
	backend, err := faultproxy.Listen(r.cell.Addr)
	r.must(err)
	t.Cleanup(backend.Close)
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{Transport: &http.Transport{}, Rewrite: func(req *httputil.ProxyRequest) {
		req.SetURL(&url.URL{Scheme: "http", Host: backend.Addr()})
		req.Out.Host = "rewritten.invalid"
	}})
	proxy.Listener = idleCutter{proxy.Listener, 3 * time.Second}
	proxy.Start()
	t.Cleanup(proxy.Close)

	h := r.host()
	h.DialURL = proxy.URL
	control := h.Connect() // checks that the challenge names the assigned origin
	resume := control.Pair("phone")
	quiet := control.Splice(resume)
	// This one is younger than the splice and gets no pings.
	r.Orca().OpenPhone(t, proxy.URL, h.HostID).ExpectClose(orcatest.Dropped)
	quiet.Echoes()

	backend.Cut()
	control.WaitClosed()
	if h.Assign(); h.CellURL != r.cell.URL || h.Epoch != 1 {
		t.Fatalf("the host came back to %s at epoch %d", h.CellURL, h.Epoch)
	}
	h.Rebind().Splice(resume).Echoes()
}
