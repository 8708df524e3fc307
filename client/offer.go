package client

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"example.com/relay/internal/wire"
)

const (
	offerPrefix    = "relay-offer:"
	maxOfferLength = 16 << 10
)

// Offer lets one device pair with a host. Whoever holds it can pair until it
// expires, so pass it privately.
type Offer struct {
	DirectorURL   string    `json:"directorUrl"`
	CellURL       string    `json:"cellUrl"`
	Epoch         int64     `json:"epoch"`
	HostID        string    `json:"hostId"`
	HostPublicKey []byte    `json:"hostPublicKey,omitempty"` // X25519
	DeviceID      string    `json:"deviceId"`
	Invite        string    `json:"invite,omitempty"`
	ExpiresAt     time.Time `json:"expiresAt,omitzero"`
}

// Encode returns the offer as one word to copy, which [ParseOffer] reads. It is
// not the pairing code of Orca's apps.
func (o Offer) Encode() string {
	data, _ := json.Marshal(o) // only a year past 9999 fails, and then so does ParseOffer
	return offerPrefix + base64.RawURLEncoding.EncodeToString(data)
}

// ParseOffer reads what [Offer.Encode] wrote. It ignores white space, so an
// offer survives being wrapped across lines.
func ParseOffer(s string) (Offer, error) {
	if len(s) > maxOfferLength {
		return Offer{}, fmt.Errorf("offer: longer than %d bytes", maxOfferLength)
	}
	encoded, ok := strings.CutPrefix(strings.Join(strings.Fields(strings.TrimPrefix(s, "\ufeff")), ""), offerPrefix)
	if !ok {
		return Offer{}, fmt.Errorf("offer: must start with %q", offerPrefix)
	}
	var o Offer
	if data, err := base64.RawURLEncoding.DecodeString(encoded); err != nil || json.Unmarshal(data, &o) != nil {
		return Offer{}, errors.New("offer: damaged or cut short; copy all of it")
	}
	p, err := Pairing{Offer: o}.normalized()
	if err != nil {
		return Offer{}, fmt.Errorf("offer: %w", err)
	}
	return p.Offer, nil
}

// Pairing is everything that a device has to remember. It holds secrets, and
// can be stored as JSON. A new device starts with Pairing{Offer: offer}.
type Pairing struct {
	// Offer follows the host as it moves, and loses its invite once paired.
	Offer
	Current ResumeToken `json:"current,omitzero"`
	Grace   ResumeToken `json:"grace,omitzero"`   // the token before Current
	Staged  string      `json:"staged,omitempty"` // a token that may or may not be installed
}

// ResumeToken is a device's credential.
type ResumeToken struct {
	Token   string `json:"token"`
	Version int64  `json:"version"`
}

// Paired reports whether the device has a resume token.
func (p Pairing) Paired() bool { return p.Current.Token != "" }

func (p Pairing) normalized() (Pairing, error) {
	var err error
	if p.DirectorURL, err = wire.ParseOrigin(p.DirectorURL); err != nil {
		return p, fmt.Errorf("director URL: %w", err)
	}
	if p.CellURL, err = wire.ParseOrigin(p.CellURL); err != nil {
		return p, fmt.Errorf("cell URL: %w", err)
	}
	if !wire.ValidHostID(p.HostID) {
		return p, errors.New("host id: must be 16 base64url characters")
	}
	if key := (wire.HostHello{RelayHostID: p.HostID, HostPublicKey: p.HostPublicKey}); len(p.HostPublicKey) > 0 && !key.KeyMatchesID() {
		return p, errors.New("host public key: does not match the host id")
	}
	if p.Invite == "" && !p.Paired() && p.Staged == "" {
		return p, errors.New("has neither an invite nor a resume token")
	}
	for _, token := range []string{p.Invite, p.Current.Token, p.Grace.Token, p.Staged} {
		if token != "" && !wire.ValidToken(token) {
			return p, errors.New("token: must be 43 base64url characters")
		}
	}
	return p, nil
}
