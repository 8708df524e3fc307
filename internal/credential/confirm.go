package credential

import (
	"context"
	"time"

	"example.com/relay/internal/pg"
	"example.com/relay/internal/wire"
)

// Confirm is a host's word that a resumed device has logged in.
type Confirm struct {
	Host        wire.Host
	RequestID   string
	BasisConnID string
	// Basis is what Accept returned for that connection, or nil if the cell has
	// no such valid basis.
	Basis *Accepted
}

// Confirmed is the reply to a confirm. Version and ResumeExpiresAt describe the
// device's current token, whichever one it presented.
type Confirmed struct {
	Version         int64
	AcceptedAs      wire.AcceptedAs
	Renewed         bool
	ResumeExpiresAt wire.Time
	GraceExpiresAt  wire.Time // zero without a live grace token
}

// Every connection stores a reply, and a host repeats a request within seconds
// if at all.
const keepConfirmResults = time.Hour

const confirmSQL = `
	SELECT refusal, version, accepted_as, renewed, resume_expires_ms, grace_expires_ms
	FROM relay_confirm_credential($1, $2, $3, $4, $5, $6, $7, $8, $9)`

// Confirm renews the token of the basis if it is still the current one, or
// repeats the stored reply to the same request. It refuses with one of the
// ErrConfirm values.
func (s *Store) Confirm(ctx context.Context, in Confirm) (Confirmed, error) {
	if err := check(in.Host, in.RequestID, in.BasisConnID); err != nil {
		return Confirmed{}, err
	}
	var basis Accepted // version 0, as for an invite, stands for no basis
	if in.Basis != nil && in.Basis.Host == in.Host {
		basis = *in.Basis
	}
	var out Confirmed
	var refusal Refusal
	f := pg.NewFlight("confirm-credential", pg.Request)
	f.Query(pg.Into(&refusal, &out.Version, &out.AcceptedAs, &out.Renewed, &out.ResumeExpiresAt, &out.GraceExpiresAt),
		confirmSQL, in.Host.UserID, in.Host.HostID, in.RequestID, in.BasisConnID,
		basis.DeviceID, basis.Version, string(basis.AcceptedAs), s.cfg.ResumeLife, keepConfirmResults)
	err := s.db.Send(ctx, f)
	return out, verdict(err, refusal)
}
