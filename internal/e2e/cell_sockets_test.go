package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"example.com/relay/internal/faultproxy"
	"example.com/relay/internal/fleettest"
	"example.com/relay/internal/node"
	"example.com/relay/internal/orcatest"
	"example.com/relay/internal/wire"
)

var frontedCell = fleettest.CellSpec{ID: "us-1", Region: wire.RegionUS, Fronted: true}

func TestF14SilentControl(t *testing.T) {
	t.Parallel()
	r := startCells(t, func(cfg *node.Config) {
		timers := &cfg.Cell.Timers
		timers.Attach, timers.Ping, timers.Silence = 100*time.Millisecond, 100*time.Millisecond, 5*time.Second
	}, frontedCell)
	direct := "http://" + r.cell.Addr
	silent, live := r.host(), r.host()
	live.DialURL = direct
	liveControl := live.Connect()
	invite := silent.Connect().Invite("phone")

	r.cell.Front.Blackhole()
	if reason := r.Orca().DialPhone(t, direct, silent.HostID, invite).ExpectRefused(wire.CloseHostOffline); reason != "attach-timeout" {
		t.Errorf("the phone was refused for %q", reason)
	}
	r.awaitCount(&r.m.ControlClosesByCause, "silent", 1)
	r.awaitGauge("sockets", &r.m.TotalConnections, 1)
	liveControl.Ping()
}

func TestF15ReplacementControlWinsOnAFullCell(t *testing.T) {
	t.Parallel()
	r := startCells(t, func(cfg *node.Config) {
		cfg.Cell.HardCap, cfg.Cell.Capacity, cfg.Cell.Timers.OrphanGrace = 102, 2, time.Millisecond
	}, frontedCell)
	direct := "http://" + r.cell.Addr
	h, other := r.host(), r.host()
	h.Assign()
	other.Assign()
	old := h.Connect()
	other.Connect()
	for path, header := range map[string]http.Header{
		wire.PathHostControl:        orcatest.Bearer(r.host().JWT),
		wire.PathConnect + h.HostID: nil,
		wire.PathHostData + "guess": nil,
	} {
		if got := r.Orca().Upgrade(t, direct+path, header); got.Status != http.StatusServiceUnavailable {
			t.Fatalf("new work at %s on a full cell got %v", path, got)
		}
	}
	r.awaitCount(&r.m.Refusals, "connection_hard_cap", 3)

	r.cell.Front.Blackhole()
	h.DialURL = direct
	if h.Connect(); h.Generation != 2 {
		t.Fatalf("generation = %d, want 2", h.Generation)
	}
	r.cell.Front.Heal()
	old.WaitClosed()
	r.awaitGauge("sockets", &r.m.TotalConnections, 2)
	h.Rebind().Invite("phone")
	r.awaitCount(&r.m.ControlClosesByCause, "replaced", 1)
	r.AwaitSeats(2)
}

// bareSplice returns both ends of a splice, with nothing reading them.
func (r cellRig) bareSplice() (data, phone *websocket.Conn) {
	r.t.Helper()
	ctx, h := fleettest.Context(r.t), r.host()
	dial := func(path string, first wire.Message) *websocket.Conn {
		conn, _, err := websocket.Dial(ctx, r.cell.URL+path, nil)
		r.must(err)
		r.t.Cleanup(func() { _ = conn.CloseNow() })
		conn.SetReadLimit(-1)
		r.must(conn.Write(ctx, websocket.MessageText, wire.Encode(first)))
		return conn
	}
	control := h.Connect()
	phone = dial(wire.PathConnect+h.HostID, wire.RelayAuth{Credential: control.Invite("phone")})
	open := control.Expect("conn-open")
	data = dial(wire.PathHostData+open.ConnID, wire.HostDataAuth{ConnTicket: open.ConnTicket, Generation: h.Generation})
	_, _, err := phone.Read(ctx)
	r.must(err)
	return data, phone
}

func TestF16PhoneStopsReading(t *testing.T) {
	t.Parallel()
	const size, messages = 64 << 10, 1600 // 100 MiB
	r := startCells(t, func(cfg *node.Config) { cfg.Cell.Splice.Stall = time.Second })
	ctx, bystander := fleettest.Context(t), r.bystander()
	data, phone := r.bareSplice()
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		message := make([]byte, size)
		for n := range uint32(messages) {
			binary.BigEndian.PutUint32(message, n)
			if data.Write(ctx, websocket.MessageBinary, message) != nil {
				return
			}
		}
	})
	var mostHeld int64
	fleettest.Eventually(t, "the splice to stall", func() bool {
		bystander.Echoes()
		held, _ := r.m.QueuedBytes.Value()
		mostHeld = max(mostHeld, held)
		return r.m.SpliceClosesByTrigger.Total("stalled") == 1
	})
	var received uint32
	for ; ; received++ {
		_, message, err := phone.Read(ctx)
		if err != nil {
			break
		}
		if n := binary.BigEndian.Uint32(message); n != received || len(message) != size {
			t.Fatalf("message %d came with number %d and %d bytes", received, n, len(message))
		}
	}
	if _, _, err := data.Read(ctx); websocket.CloseStatus(err) != wire.CloseLimit {
		t.Errorf("the host's socket ended with %v, want 4429", err)
	}
	if received == 0 || r.m.ForwardedBytes.Total() > size*messages/4 || mostHeld > 1<<20 {
		t.Errorf("%d messages arrived, %d bytes were forwarded and up to %d held", received, r.m.ForwardedBytes.Total(), mostHeld)
	}
	r.awaitGauge("queued bytes", &r.m.QueuedBytes, 0)
	bystander.Echoes()
}

func TestF17LargestMessage(t *testing.T) {
	t.Parallel()
	r := startCells(t, nil)
	ctx, bystander := fleettest.Context(t), r.bystander()
	data, phone := r.bareSplice()
	message := bytes.Repeat([]byte("0123456789abcdef"), wire.MaxSplicedMessage/16)
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() { // a failure here shows at the phone
		_ = data.Write(ctx, websocket.MessageBinary, message)
		if w, err := data.Writer(ctx, websocket.MessageText); err == nil {
			for fragment := range slices.Chunk(message, 100_000) {
				_, _ = w.Write(fragment)
			}
			_ = w.Close()
		}
		_ = data.Write(ctx, websocket.MessageBinary, append(slices.Clip(message), 0))
	})
	for _, want := range []websocket.MessageType{websocket.MessageBinary, websocket.MessageText} {
		if kind, got, err := phone.Read(ctx); err != nil || kind != want || !bytes.Equal(got, message) {
			t.Fatalf("got %d bytes of %v, %v; want the %v intact", len(got), kind, err, want)
		}
	}
	if _, _, err := phone.Read(ctx); websocket.CloseStatus(err) != wire.ClosePeerDropped {
		t.Fatalf("after the oversize message the phone read %v, want 4408", err)
	}
	r.awaitCount(&r.m.SpliceClosesByTrigger, "oversize", 1)
	bystander.Echoes()
}

func TestF18MalformedPeers(t *testing.T) {
	t.Parallel()
	r := startCells(t, func(cfg *node.Config) { cfg.Serve.HeaderTimeout = 3 * time.Second })
	bystander, hostID := r.bystander(), r.host().HostID
	rawRequest := func(request string) string {
		conn, err := net.Dial("tcp", r.cell.Addr)
		r.must(err)
		defer conn.Close()
		r.must(conn.SetDeadline(time.Now().Add(fleettest.Patience)))
		_, err = io.WriteString(conn, request)
		r.must(err)
		answer, err := io.ReadAll(conn)
		r.must(err)
		return string(answer)
	}
	if got := rawRequest("GET /v1/connect/%E0%A4%A HTTP/1.1\r\nHost: cell\r\n\r\n"); !strings.HasPrefix(got, "HTTP/1.1 400") {
		t.Errorf("a broken escape got %q", got)
	}
	if got := rawRequest("GET /v1/connect/" + hostID + " HTTP/1.1\r\nUpgra"); got != "" && !strings.HasPrefix(got, "HTTP/1.1 4") {
		t.Errorf("partial headers got %q", got)
	}
	text, binaryFrame := r.Orca().OpenPhone(t, r.cell.URL, hostID), r.Orca().OpenPhone(t, r.cell.URL, hostID)
	text.Send("{")
	text.ExpectRefused(wire.CloseBadCredential)
	binaryFrame.SendBinary([]byte{1})
	binaryFrame.ExpectClose(wire.CloseBadCredential)
	r.awaitCount(&r.m.Refusals, "malformed-message", 1)
	r.awaitCount(&r.m.Refusals, "binary-message", 1)
	bystander.Echoes()
}

func TestF18SilentSocketsAreCappedAndTimedOut(t *testing.T) {
	t.Parallel()
	sockets := cellLoad(40, 200)
	slots := sockets / 4
	r := startCells(t, func(cfg *node.Config) { cfg.Cell.FirstMessage, cfg.Limits.PreAuthTotal = 0, slots })
	ctx, h := fleettest.Context(t), r.host()
	control := h.Connect()
	phone := h.DialPhone(control.Invite("phone"))
	open := control.ExpectOpen(phone)

	var dialled, closed sync.WaitGroup
	var refused, timedOut atomic.Int64
	dialled.Add(sockets)
	for range sockets {
		closed.Go(func() {
			conn, response, err := websocket.Dial(ctx, r.cell.URL+wire.PathConnect+h.HostID, nil)
			dialled.Done()
			if err == nil {
				if _, _, err = conn.Read(ctx); websocket.CloseStatus(err) == wire.ClosePeerDropped {
					timedOut.Add(1)
				}
			} else if response != nil && response.StatusCode == http.StatusTooManyRequests {
				refused.Add(1)
			}
		})
	}
	dialled.Wait()
	data := h.Attach(open) // while strangers hold every slot
	phone.ExpectAccepted()
	closed.Wait()
	if refused.Load() == 0 || timedOut.Load() < int64(slots) || refused.Load()+timedOut.Load() != int64(sockets) {
		t.Errorf("of %d silent sockets, %d were refused and %d timed out", sockets, refused.Load(), timedOut.Load())
	}
	r.awaitCount(&r.m.Refusals, "first-message-timeout", int(timedOut.Load()))
	r.awaitGauge("sockets", &r.m.TotalConnections, 3)
	r.awaitGauge("unauthenticated sockets", &r.m.PreAuthConnections, 0)
	orcatest.Echoes(phone.Socket, data)
}

func TestF19NoReplyAfterTheHostsTimeout(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	r := startCells(t, func(cfg *node.Config) { cfg.Cell.Timers.Request = timeout })
	control := r.host().Connect()
	trap := r.cell.DBProxy.HoldReply(faultproxy.Flight("create-invite"))
	slow := control.Post(`{"type":"invite-create","reqId":"slow","relayDeviceId":"phone"}`)
	// The cell answers this from memory, behind whatever it has already sent.
	barrier := func(id string) { control.Request(`{"type":"barrier","reqId":%q}`, id) }
	barrier("read")
	time.Sleep(timeout) // the desktop's own timer
	barrier("timed-out")
	inTime := control.Unread()
	if len(inTime) > 1 || len(inTime) == 1 && inTime[0].Error != wire.CodeControlOperationFailed {
		t.Fatalf("before its timeout the host got %v", inTime)
	}
	control.Abandon(slow)
	trap.Release()
	fleettest.Eventually(t, "the cell to give the request up", func() bool {
		return r.m.Refusals.Total("database-unavailable")+r.m.Refusals.Total("request-timeout") == 1
	})
	barrier("given-up")
	if got := control.Unread(); len(got) != len(inTime) {
		t.Fatalf("after its timeout the host got %v", got)
	}
}

func TestF19NinthPhone(t *testing.T) {
	t.Parallel()
	r := startCells(t, nil)
	h := r.host()
	control := h.Connect()
	var splices []orcatest.Splice
	for i := range wire.MaxHostConnections {
		splices = append(splices, control.Splice(control.Invite(fmt.Sprint("phone-", i))))
	}
	h.DialPhone(control.Invite("ninth")).ExpectRefused(wire.CloseLimit)
	r.awaitCount(&r.m.Refusals, "host-connection-limit", 1)
	if ack := h.Rebind().Ack; len(ack.ActiveConnIDs) != 8 || len(ack.PendingConns) != 0 {
		t.Fatalf("ack = %v, want 8 live connections", ack)
	}
	control.ExpectClose(wire.ClosePeerDropped)
	for _, splice := range splices {
		splice.Echoes()
	}
}
