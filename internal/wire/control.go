package wire

import "encoding/json"

// HostHello opens a control socket. PreviousGeneration and ControlResumeSecret
// come together, on a rebind.
type HostHello struct {
	V                   Version `json:"v"`
	RelayHostID         string  `json:"relayHostId" wire:"hostId"`
	AssignmentEpoch     int64   `json:"assignmentEpoch"`
	HostPublicKey       []byte  `json:"hostPublicKeyB64" wire:"bytes=32-32"`
	AppVersion          string  `json:"appVersion" wire:"id"`
	PreviousGeneration  int64   `json:"previousGeneration,omitempty" wire:"positive"`
	ControlResumeSecret string  `json:"controlResumeSecret,omitempty" wire:"token"`
}

// Type implements [Message].
func (HostHello) Type() string { return "host-hello" }

// IsRebind reports whether the host asks to keep its session.
func (m HostHello) IsRebind() bool { return m.ControlResumeSecret != "" }

// KeyMatchesID reports whether the host id derives from the public key.
func (m HostHello) KeyMatchesID() bool {
	return len(m.HostPublicKey) == 32 && HostID([32]byte(m.HostPublicKey)) == m.RelayHostID
}

func (m HostHello) check() error {
	return require(m.IsRebind() == (m.PreviousGeneration != 0),
		"previousGeneration and controlResumeSecret must come together")
}

// HostChallenge asks the host to prove that it holds its private key.
type HostChallenge struct {
	ChallengeID  string `json:"challengeId" wire:"id"`
	EphemeralKey []byte `json:"relayEphemeralPublicKeyB64" wire:"bytes=32-32"`
	Nonce        []byte `json:"nonceB64" wire:"bytes=24-24"`
	Ciphertext   []byte `json:"ciphertextB64" wire:"bytes=1-12288"`
	ExpiresAt    Time   `json:"expiresAt"`
}

// Type implements [Message].
func (HostChallenge) Type() string { return "host-challenge" }

// HostChallengeAck is the host's proof.
type HostChallengeAck struct {
	ChallengeID string `json:"challengeId" wire:"id"`
	Proof       []byte `json:"proofB64" wire:"bytes=32-32"`
}

// Type implements [Message].
func (HostChallengeAck) Type() string { return "host-challenge-ack" }

// HostHelloAck ends the handshake.
type HostHelloAck struct {
	V                   Version       `json:"v"`
	Generation          int64         `json:"generation" wire:"positive"`
	ControlResumeSecret string        `json:"controlResumeSecret" wire:"token"`
	LeaseExpiresAt      Time          `json:"leaseExpiresAt"`
	ActiveConnIDs       []string      `json:"activeConnIds" wire:"id"`
	PendingConns        []PendingConn `json:"pendingConns"`
}

// Type implements [Message].
func (HostHelloAck) Type() string { return "host-hello-ack" }

// MarshalJSON writes nil lists as [].
func (m HostHelloAck) MarshalJSON() ([]byte, error) {
	type plain HostHelloAck
	m.ActiveConnIDs, m.PendingConns = orEmpty(m.ActiveConnIDs), orEmpty(m.PendingConns)
	return json.Marshal(plain(m))
}

func (m HostHelloAck) check() error {
	return require(len(m.ActiveConnIDs) <= MaxHostConnections && len(m.PendingConns) <= MaxHostConnections,
		"activeConnIds and pendingConns must hold at most 8 entries each")
}

// PendingConn is a device that waits for the host to attach. Set Kind and
// RelayDeviceID only for a socket with [Capabilities.PendingConnDetails].
type PendingConn struct {
	ConnID        string `json:"connId" wire:"id"`
	ConnTicket    string `json:"connTicket" wire:"token"`
	Kind          Kind   `json:"kind,omitempty" wire:"oneof=invite|resume"`
	RelayDeviceID string `json:"relayDeviceId,omitempty" wire:"id"`
}

// Kind is the kind of credential that a device presented.
type Kind string

// The kinds of credential.
const (
	KindInvite Kind = "invite"
	KindResume Kind = "resume"
)

// Ping keeps a control alive. Hosts do not count WebSocket pings.
type Ping struct {
	T Time `json:"t"`
}

// Type implements [Message].
func (Ping) Type() string { return "ping" }

// Pong echoes a [Ping].
type Pong struct {
	T Time `json:"t"`
}

// Type implements [Message].
func (Pong) Type() string { return "pong" }

// AuthRefresh replaces the control's JWT. It has no reply.
type AuthRefresh struct {
	RelayJWT string `json:"relayJwt" wire:"text=8192"`
}

// Type implements [Message].
func (AuthRefresh) Type() string { return "auth-refresh" }

// ConnOpen asks the host to attach a data socket for a waiting device.
type ConnOpen struct {
	ConnID           string `json:"connId" wire:"id"`
	ConnTicket       string `json:"connTicket" wire:"token"`
	Kind             Kind   `json:"kind" wire:"oneof=invite|resume"`
	RelayDeviceID    string `json:"relayDeviceId" wire:"id"`
	AttachDeadlineMs int64  `json:"attachDeadlineMs" wire:"range=1-60000"`
}

// Type implements [Message].
func (ConnOpen) Type() string { return "conn-open" }

// Drain sends the host to the director while its splices run on for the grace.
type Drain struct {
	GraceMs  int64  `json:"graceMs" wire:"range=0-3600000"`
	Recovery string `json:"recovery" wire:"oneof=resolve-director"` // a sender need not set it
}

// Type implements [Message].
func (Drain) Type() string { return "drain" }

// MarshalJSON fills in the only recovery and keeps the grace within the range
// that hosts accept.
func (m Drain) MarshalJSON() ([]byte, error) {
	type plain Drain
	return json.Marshal(plain{GraceMs: min(max(m.GraceMs, 0), MaxDrainGraceMs), Recovery: "resolve-director"})
}

// HostDataAuth is the first message of a host's data socket.
type HostDataAuth struct {
	V          Version `json:"v"`
	ConnTicket string  `json:"connTicket" wire:"token"`
	Generation int64   `json:"generation" wire:"positive"`
}

// Type implements [Message].
func (HostDataAuth) Type() string { return "host-data-auth" }

func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
