// Package token signs and verifies the relay's bearer tokens.
//
// A relay JWT (ES256) says who a host is. An admin token and an assignment
// lease (HS256, under the fleet key) stay inside the fleet. Each kind has its
// own audience and one algorithm, so none passes for another.
//
// ErrInvalid is returned only when the token itself is known to be at fault.
// If the verdict depends on keys that cannot be had right now, the error is
// ErrKeysUnavailable and the caller must answer with something retryable: a
// 401 can sign a desktop out. No error quotes a token.
package token

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"example.com/relay/internal/wire"
)

var (
	// ErrInvalid means that the token is bad, and will stay bad.
	ErrInvalid = errors.New("invalid token")
	// ErrKeysUnavailable means that the token could not be judged yet.
	ErrKeysUnavailable = errors.New("token keys unavailable")
)

const (
	relayAudience = "orca-relay"
	relayPurpose  = "host-control"
)

// Claims are what a relay JWT says about a host.
type Claims struct {
	UserID    string
	ProfileID string
	OrgID     string // empty if there is none
	HostID    string
	ExpiresAt time.Time
}

// Host is the host that the claims name.
func (c Claims) Host() wire.Host { return wire.Host{UserID: c.UserID, HostID: c.HostID} }

// SameIdentity reports whether other differs from c in its expiry at most.
func (c Claims) SameIdentity(other Claims) bool {
	other.ExpiresAt = c.ExpiresAt
	return c == other
}

// relayClaims are the only claims that are read. Others, "nbf" among them, are
// ignored, so an issuer whose clock runs ahead causes no 401.
type relayClaims struct {
	Issuer    string           `json:"iss"`
	Audience  audience         `json:"aud"`
	Subject   string           `json:"sub"`
	ExpiresAt *jwt.NumericDate `json:"exp"`
	Purpose   string           `json:"purpose"`
	Profile   string           `json:"prof"`
	Org       *string          `json:"org,omitempty"`
	HostID    string           `json:"relayHostId"`
}

func (c *relayClaims) GetIssuer() (string, error)                   { return c.Issuer, nil }
func (c *relayClaims) GetSubject() (string, error)                  { return c.Subject, nil }
func (c *relayClaims) GetAudience() (jwt.ClaimStrings, error)       { return []string(c.Audience), nil }
func (c *relayClaims) GetExpirationTime() (*jwt.NumericDate, error) { return c.ExpiresAt, nil }
func (c *relayClaims) GetIssuedAt() (*jwt.NumericDate, error)       { return nil, nil }
func (c *relayClaims) GetNotBefore() (*jwt.NumericDate, error)      { return nil, nil }

// identity checks the claims that the JWT library does not know.
func (c *relayClaims) identity() (Claims, error) {
	if c.Purpose != relayPurpose {
		return Claims{}, errors.New("purpose: must be " + relayPurpose)
	}
	claims := Claims{UserID: c.Subject, ProfileID: c.Profile, HostID: c.HostID, ExpiresAt: c.ExpiresAt.Time}
	if err := claims.Host().Validate(); err != nil {
		return Claims{}, err
	}
	// Both go into the host challenge, whose size is limited.
	if err := wire.CheckText(c.Profile, wire.MaxOriginLength); err != nil {
		return Claims{}, fmt.Errorf("prof: %w", err)
	}
	if c.Org != nil {
		if err := wire.CheckText(*c.Org, wire.MaxUserIDLength); err != nil {
			return Claims{}, fmt.Errorf("org: %w", err)
		}
		claims.OrgID = *c.Org
	}
	return claims, nil
}

// audience reads a string or a list, and writes a single value as a string.
type audience []string

func (a audience) MarshalJSON() ([]byte, error) {
	if len(a) == 1 {
		return json.Marshal(a[0])
	}
	return json.Marshal([]string(a))
}

func (a *audience) UnmarshalJSON(data []byte) error {
	return (*jwt.ClaimStrings)(a).UnmarshalJSON(data)
}

// invalid wraps the reason for a refusal. The library's parse errors can
// quote parts of the token, so they are replaced.
func invalid(reason error) error {
	if errors.Is(reason, jwt.ErrTokenMalformed) || errors.Is(reason, jwt.ErrTokenUnverifiable) {
		return fmt.Errorf("%w: not a well-formed JWT", ErrInvalid)
	}
	return fmt.Errorf("%w: %w", ErrInvalid, reason)
}
