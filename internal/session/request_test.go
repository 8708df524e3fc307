package session

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"example.com/relay/internal/wire"
)

var (
	done   = wire.Revoked{ReqID: "r"}
	failed = wire.ControlError{ReqID: "r", Code: wire.CodeControlOperationFailed}
)

// takes is work that lasts d unless its context ends.
func takes(d time.Duration) func(context.Context) Reply {
	return func(ctx context.Context) Reply {
		if ctx.Err() == nil {
			select {
			case <-time.After(d):
				return Reply{Message: done}
			case <-ctx.Done():
			}
		}
		return Reply{Message: failed}
	}
}

func TestSlowRequestFailsBeforeTheHostGivesUp(t *testing.T) {
	run(t, func(r *rig) {
		p := r.connect(alice, hello())
		p.Serve("", takes(time.Hour))
		pass(wire.RequestTimeout - time.Second)
		p.want(failed)
	})
}

func TestLateReplyIsDroppedButItsFollowUpRuns(t *testing.T) {
	run(t, func(r *rig) {
		p := r.connect(alice, hello())
		var followed atomic.Bool
		p.Serve("", func(context.Context) Reply {
			time.Sleep(wire.RequestTimeout)
			return Reply{Message: done, Then: func() { followed.Store(true) }}
		})
		pass(time.Minute)
		p.want()
		r.wantDrops("reply-too-late")
		if !followed.Load() {
			r.Fatal("the follow-up did not run")
		}
	})
}

func TestReplyStaysOnTheSocketOfItsRequest(t *testing.T) {
	run(t, func(r *rig) {
		first := r.connect(alice, hello())
		first.Serve("", takes(time.Second))
		pass(moment)
		second := r.connect(alice, first.rebindHello())
		pass(time.Minute)
		second.want()
	})
}

func TestRequestsPerHostAreBounded(t *testing.T) {
	run(t, func(r *rig) {
		p := r.connect(alice, hello())
		for range maxRequests {
			p.Serve("", takes(10*moment))
		}
		if p.Serve("", takes(0)) {
			r.Fatal("took a request past the limit")
		}
		pass(10 * moment)
		if got := len(p.take()); got != maxRunningRequests {
			r.Fatalf("%d requests ran at once, want %d", got, maxRunningRequests)
		}
		pass(time.Second)
		if got := len(p.take()); got != maxRequests-maxRunningRequests {
			r.Fatalf("%d of the waiting requests were answered", got)
		}
	})
}

func TestRequestsAboutOneDeviceRunInOrder(t *testing.T) {
	run(t, func(r *rig) {
		first := r.connect(alice, hello())
		first.Serve("phone", takes(time.Second))
		pass(moment)
		second := r.connect(alice, first.rebindHello())
		second.Serve("phone", takes(0))
		second.Serve("tablet", takes(0))
		pass(moment)
		if got := len(second.take()); got != 1 {
			r.Fatalf("%d requests were answered while the phone's first was under way, want only the tablet's", got)
		}
		pass(time.Second)
		if got := len(second.take()); got != 1 {
			r.Fatalf("%d requests were answered after it, want the phone's second", got)
		}
	})
}
