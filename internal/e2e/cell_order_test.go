package e2e

import (
	"testing"

	"example.com/relay/internal/faultproxy"
	"example.com/relay/internal/orcatest"
	"example.com/relay/internal/wire"
)

func TestARevokeIsNotUndoneByTheInstallBeforeIt(t *testing.T) {
	t.Parallel()
	r := startCells(t, nil)
	h, next := r.host(), orcatest.NewToken()
	control := h.Connect()
	control.Pair("phone")

	slow := r.cell.DBProxy.Stall(faultproxy.Flight("install-credential"), -1)
	install := control.Post(`{"type":"device-credential-install","v":1,"reqId":"first","relayDeviceId":"phone","newResumeTokenHash":%q,`+
		`"authorization":{"mode":%q,"directAuthId":"a"}}`, orcatest.Hash(next), wire.ModeDirect)
	<-slow.Reached()
	revoke := control.Post(`{"type":"device-revoke","reqId":"second","relayDeviceId":"phone"}`)
	// Time for the revoke to finish, if it did not wait its turn.
	for range 5 {
		control.Invite("tablet")
	}
	slow.Release()
	control.Reply(install)
	control.Reply(revoke)
	h.DialPhone(next).ExpectRefused(wire.CloseBadCredential)
}
