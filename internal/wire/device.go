package wire

import "encoding/json"

// RelayAuth is a device's first message. Credential is an invite or a resume
// token; the device does not say which.
type RelayAuth struct {
	V          Version `json:"v"`
	Mode       string  `json:"mode" wire:"oneof=connect"` // a sender need not set it
	Credential string  `json:"credential" wire:"token"`
}

// Type implements [Message].
func (RelayAuth) Type() string { return "relay-auth" }

// MarshalJSON fills in the only mode.
func (m RelayAuth) MarshalJSON() ([]byte, error) {
	type plain RelayAuth
	m.Mode = "connect"
	return json.Marshal(plain(m))
}

// RelayHello is the cell's answer to a device. It has three shapes: a refusal
// has only Code; an invite has CredentialKind and LeaseExpiresAt; a resume has
// everything but Code.
type RelayHello struct {
	OK                        bool       `json:"ok"`
	Code                      int        `json:"code,omitempty" wire:"range=4000-4999"`
	CredentialKind            Kind       `json:"credentialKind,omitempty" wire:"oneof=invite|resume"`
	LeaseExpiresAt            Time       `json:"leaseExpiresAt,omitempty" wire:"positive"`
	AcceptedCredentialVersion int64      `json:"acceptedCredentialVersion,omitempty" wire:"positive"`
	AcceptedAs                AcceptedAs `json:"acceptedAs,omitempty" wire:"oneof=current|grace"`
	ResumeExpiresAt           Time       `json:"resumeExpiresAt,omitempty" wire:"positive"`
	GraceExpiresAt            Time       `json:"graceExpiresAt,omitempty" wire:"positive"`
}

// Type implements [Message].
func (RelayHello) Type() string { return "relay-hello" }

func (m RelayHello) check() error {
	switch {
	case !m.OK:
		return require(m.Code != 0 && m == RelayHello{Code: m.Code}, "a refusal must have exactly ok and code")
	case m.CredentialKind == KindInvite:
		return require(m.LeaseExpiresAt != 0 && m == RelayHello{OK: true, CredentialKind: KindInvite, LeaseExpiresAt: m.LeaseExpiresAt},
			"an invite must have exactly ok, credentialKind and leaseExpiresAt")
	default:
		return require(m.Code == 0 && m.CredentialKind == KindResume && m.LeaseExpiresAt != 0 &&
			m.AcceptedCredentialVersion != 0 && m.AcceptedAs != "" && m.ResumeExpiresAt != 0,
			"a resume must have credentialKind, leaseExpiresAt, acceptedCredentialVersion, acceptedAs and resumeExpiresAt, and no code")
	}
}

// RelayMoved is the director's answer to a pairing device.
type RelayMoved struct {
	V               Version `json:"v"`
	CellURL         string  `json:"cellUrl" wire:"origin"`
	AssignmentEpoch int64   `json:"assignmentEpoch"`
}

// Type implements [Message].
func (RelayMoved) Type() string { return "relay-moved" }
