package cell

import (
	"context"
	"errors"
	"fmt"

	"example.com/relay/internal/credential"
	"example.com/relay/internal/session"
	"example.com/relay/internal/wire"
)

// operation is the database's part of a request.
type operation func(ctx context.Context) (wire.Message, error)

// serve starts a request. Its authority, a basis or an active session, is judged
// now rather than when its turn comes.
func (ctl *control) serve(request wire.Request) {
	c, host := ctl.cell, ctl.session.Host()
	var run operation
	var then func()
	var deviceID string
	switch r := request.(type) {
	case wire.InviteCreate:
		deviceID, run = r.RelayDeviceID, c.createInvite(host, r, ctl.session.DrainOnly())
	case wire.Install:
		deviceID, run = r.RelayDeviceID, c.install(host, r, ctl.session.Basis(r.Authorization.BasisConnID, wire.KindInvite), ctl.session.DrainOnly())
	case wire.InstallStatus:
		deviceID, run = r.RelayDeviceID, c.installStatus(host, r)
	case wire.Confirm:
		run = c.confirm(host, r, ctl.session.Basis(r.BasisConnID, wire.KindResume))
	case wire.Revoke:
		deviceID, run = r.RelayDeviceID, c.revoke(host, r)
		// Also after an error: the revoke may have committed, and this cell skips
		// its own event.
		then = func() { c.sessions.Revoke(host, r.RelayDeviceID) }
	default:
		run = func(context.Context) (wire.Message, error) { return nil, fmt.Errorf("no handler for %s", r.Type()) }
	}
	taken := ctl.session.Serve(deviceID, func(ctx context.Context) session.Reply {
		return session.Reply{Message: c.answer(ctx, host, request, run), Then: then}
	})
	if !taken {
		ctl.Send(c.failure(request.RequestID(), wire.CodeControlOperationFailed, "host-request-limit"))
	}
}

func (c *Cell) answer(ctx context.Context, host wire.Host, request wire.Request, run operation) wire.Message {
	if ctx.Err() != nil {
		return c.failure(request.RequestID(), wire.CodeControlOperationFailed, "request-timeout")
	}
	reply, err := run(ctx)
	if err == nil {
		return reply
	}
	if refusal, ok := errors.AsType[credential.Refusal](err); ok {
		return c.failure(request.RequestID(), refusal.Code(), string(refusal))
	}
	c.rationed.Warn().Err(err).Str("host", host.LogID()).Str("request", request.Type()).Msg("control request failed")
	return c.failure(request.RequestID(), wire.CodeControlOperationFailed, faultCause(err).Name)
}

func (c *Cell) failure(reqID, code, cause string) wire.ControlError {
	c.metrics.Refusals.Inc(cause)
	return wire.ControlError{ReqID: reqID, Code: code}
}

func (c *Cell) createInvite(host wire.Host, r wire.InviteCreate, drainOnly bool) operation {
	return func(ctx context.Context) (wire.Message, error) {
		if drainOnly {
			return nil, credential.ErrAuthorizationExpired
		}
		invite, err := c.credentials.CreateInvite(ctx, host, r.RelayDeviceID)
		return wire.InviteCreated{ReqID: r.ReqID, InviteToken: invite.Token, ExpiresAt: invite.ExpiresAt, MaxAttempts: invite.MaxAttempts}, err
	}
}

func (c *Cell) install(host wire.Host, r wire.Install, basis *credential.Accepted, drainOnly bool) operation {
	return func(ctx context.Context) (wire.Message, error) {
		result, err := c.credentials.Install(ctx, credential.Install{
			Host:         host,
			DeviceID:     r.RelayDeviceID,
			RequestID:    r.ReqID,
			NewHash:      r.NewResumeTokenHash,
			ExpectedHash: r.ExpectedCurrentHash,
			Mode:         r.Authorization.Mode,
			Basis:        basis,
			DrainOnly:    drainOnly,
			Cell:         string(c.cfg.ID),
		})
		return installed(r.ReqID, result), err
	}
}

func (c *Cell) installStatus(host wire.Host, r wire.InstallStatus) operation {
	return func(ctx context.Context) (wire.Message, error) {
		result, found, err := c.credentials.InstallStatus(ctx, host, r.RelayDeviceID, r.ReqID)
		if !found {
			return wire.InstallStatusResult{ReqID: r.ReqID, State: wire.StateNotFound}, err
		}
		return wire.InstallStatusResult{ReqID: r.ReqID, State: wire.StateCommitted, Result: new(installed(r.ReqID, result))}, err
	}
}

func installed(reqID string, result credential.Installed) wire.Installed {
	return wire.Installed{
		ReqID:             reqID,
		AuthorizationMode: result.Mode,
		CurrentVersion:    result.Version,
		ResumeExpiresAt:   result.ResumeExpiresAt,
		GraceExpiresAt:    result.GraceExpiresAt,
	}
}

func (c *Cell) confirm(host wire.Host, r wire.Confirm, basis *credential.Accepted) operation {
	return func(ctx context.Context) (wire.Message, error) {
		result, err := c.credentials.Confirm(ctx, credential.Confirm{Host: host, RequestID: r.ReqID, BasisConnID: r.BasisConnID, Basis: basis})
		return wire.Confirmed{
			ReqID:           r.ReqID,
			CurrentVersion:  result.Version,
			AcceptedAs:      result.AcceptedAs,
			Renewed:         result.Renewed,
			ResumeExpiresAt: result.ResumeExpiresAt,
			GraceExpiresAt:  result.GraceExpiresAt,
		}, err
	}
}

func (c *Cell) revoke(host wire.Host, r wire.Revoke) operation {
	return func(ctx context.Context) (wire.Message, error) {
		return wire.Revoked{ReqID: r.ReqID}, c.credentials.Revoke(ctx, string(c.cfg.ID), host, r.RelayDeviceID)
	}
}
