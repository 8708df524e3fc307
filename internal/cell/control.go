package cell

import (
	"errors"
	"sync"
	"time"

	"example.com/relay/internal/session"
	"example.com/relay/internal/splice"
	"example.com/relay/internal/token"
	"example.com/relay/internal/wire"
)

// control is a host's control socket.
type control struct {
	*socket
	claims  token.Claims
	session *session.Control

	refreshMu  sync.Mutex
	unverified string // the latest refresh, while there are no keys to check it
	retrying   bool
}

// Close ends an established control.
func (ctl *control) Close(cause session.Cause) {
	if ctl.closed.Swap(true) {
		return
	}
	ctl.cell.metrics.ControlClosesByCode.Inc(codeLabel(cause.Code))
	ctl.cell.metrics.ControlClosesByCause.Inc(cause.Name)
	ctl.conn.Close(cause.Code, cause.Name)
}

// read is where an idle host spends its time.
func (ctl *control) read() { ctl.received(ctl.conn.ReadMessage(wire.MaxControlToCell)) }

// received deals with one read and leaves the next to a new goroutine. Parsing
// grows a stack, and the runtime is slow to shrink one.
func (ctl *control) received(message splice.Message, err error) {
	if err != nil {
		ctl.session.Drop(readCause(err))
		ctl.finish()
		return
	}
	ctl.handle(message)
	go ctl.read()
}

func (ctl *control) handle(raw splice.Message) {
	if !raw.Text {
		ctl.session.Drop(binaryMessage)
		return
	}
	message, err := wire.ParseFromHost(raw.Data)
	if err != nil {
		ctl.reject(err)
		return
	}
	switch m := message.(type) {
	case wire.Pong:
		if rtt, timed := ctl.session.Pong(m.T); timed {
			ctl.cell.metrics.ControlRTT.Observe(rtt)
		}
	case wire.AuthRefresh:
		ctl.refresh(m.RelayJWT)
	case wire.Request:
		ctl.serve(m)
	default: // a handshake message, too late
		ctl.cell.metrics.Refusals.Inc(wire.CodeUnknownControlMessage)
	}
}

// reject answers a bad message only if there is a request id to echo, since
// older hosts close on an error without one.
func (ctl *control) reject(err error) {
	bad, isObject := errors.AsType[*wire.MessageError](err)
	unknown := errors.Is(err, wire.ErrUnknownType)
	switch {
	case unknown && bad.ReqID == "":
		ctl.cell.metrics.Refusals.Inc(wire.CodeUnknownControlMessage)
	case unknown:
		ctl.Send(ctl.cell.failure(bad.ReqID, wire.CodeUnknownControlMessage, wire.CodeUnknownControlMessage))
	case isObject && bad.ReqID != "":
		ctl.Send(ctl.cell.failure(bad.ReqID, wire.CodeControlOperationFailed, "malformed-request"))
	default:
		ctl.session.Drop(malformedMessage)
	}
}

// refresh runs on the reader, so that the requests which follow it see its effect.
func (ctl *control) refresh(jwt string) {
	claims, err := ctl.cell.cfg.Verifier.Verify(ctl.cell.running, jwt)
	ctl.refreshMu.Lock()
	defer ctl.refreshMu.Unlock()
	ctl.unverified = ""
	switch {
	case err == nil && claims.SameIdentity(ctl.claims):
		ctl.session.Refresh(claims.ExpiresAt)
	case err == nil || errors.Is(err, token.ErrInvalid):
		ctl.cell.metrics.AuthFailures.Inc()
		ctl.session.Drop(badRefresh)
	default:
		ctl.cell.metrics.Refusals.Inc(session.Unverifiable.Name)
		ctl.session.RefreshUnverifiable()
		ctl.unverified = jwt
		if !ctl.retrying {
			ctl.retrying = ctl.cell.gate.spawn(ctl.retryRefresh)
		}
	}
}

// retryRefresh exists because a refresh has no reply: the host will not repeat it.
func (ctl *control) retryRefresh() {
	for ctl.retryRefreshOnce() {
		select {
		case <-time.After(ctl.cell.cfg.RetryPeriod):
		case <-ctl.conn.Done():
			return
		}
	}
}

func (ctl *control) retryRefreshOnce() (again bool) {
	ctl.refreshMu.Lock()
	jwt := ctl.unverified
	ctl.refreshMu.Unlock()
	claims, err := ctl.cell.cfg.Verifier.Verify(ctl.cell.running, jwt)

	ctl.refreshMu.Lock()
	defer ctl.refreshMu.Unlock()
	if ctl.unverified == jwt && !errors.Is(err, token.ErrKeysUnavailable) {
		// A token that fails now may only have expired while it waited, so the
		// session is left to run out without a 4401.
		if ctl.unverified = ""; err == nil && claims.SameIdentity(ctl.claims) {
			ctl.session.Refresh(claims.ExpiresAt)
		}
	}
	ctl.retrying = ctl.unverified != ""
	return ctl.retrying
}
