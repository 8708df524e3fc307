package wire

// Request is a control message that gets exactly one [Reply].
type Request interface {
	Message
	RequestID() string
}

// Reply answers the [Request] with the same id.
type Reply interface {
	Message
	ReplyTo() string
}

// InviteCreate asks for an invite, and invalidates the device's earlier ones.
type InviteCreate struct {
	ReqID         string `json:"reqId" wire:"id"`
	RelayDeviceID string `json:"relayDeviceId" wire:"id"`
}

// Type implements [Message].
func (InviteCreate) Type() string { return "invite-create" }

// RequestID implements [Request].
func (m InviteCreate) RequestID() string { return m.ReqID }

// InviteCreated answers [InviteCreate].
type InviteCreated struct {
	ReqID       string `json:"reqId" wire:"id"`
	InviteToken string `json:"inviteToken" wire:"token"`
	ExpiresAt   Time   `json:"expiresAt"`
	MaxAttempts int    `json:"maxAttempts" wire:"range=1-16"`
}

// Type implements [Message].
func (InviteCreated) Type() string { return "invite-created" }

// ReplyTo implements [Reply].
func (m InviteCreated) ReplyTo() string { return m.ReqID }

// Install stores the hash of a device's new resume token.
type Install struct {
	V                   Version       `json:"v"`
	ReqID               string        `json:"reqId" wire:"id"`
	RelayDeviceID       string        `json:"relayDeviceId" wire:"id"`
	NewResumeTokenHash  string        `json:"newResumeTokenHash" wire:"token"`
	ExpectedCurrentHash string        `json:"expectedCurrentHash,omitempty" wire:"token"`
	Authorization       Authorization `json:"authorization"`
}

// Type implements [Message].
func (Install) Type() string { return "device-credential-install" }

// RequestID implements [Request].
func (m Install) RequestID() string { return m.ReqID }

// Mode is how an [Install] is authorized.
type Mode string

// The modes of an install.
const (
	ModeRelayBasis Mode = "relay-basis"          // by a splice that an invite opened
	ModeDirect     Mode = "authenticated-direct" // by the proven host's word
)

// Authorization has the id that belongs to its mode.
type Authorization struct {
	Mode         Mode   `json:"mode" wire:"oneof=relay-basis|authenticated-direct"`
	BasisConnID  string `json:"basisConnId,omitempty" wire:"id"`
	DirectAuthID string `json:"directAuthId,omitempty" wire:"id"`
}

func (a Authorization) check() error {
	if a.Mode == ModeRelayBasis {
		return require(a.BasisConnID != "", "basisConnId: missing")
	}
	return require(a.DirectAuthID != "", "directAuthId: missing")
}

// Installed answers [Install].
type Installed struct {
	V                 Version `json:"v"`
	ReqID             string  `json:"reqId" wire:"id"`
	AuthorizationMode Mode    `json:"authorizationMode" wire:"oneof=relay-basis|authenticated-direct"`
	CurrentVersion    int64   `json:"currentVersion" wire:"positive"`
	ResumeExpiresAt   Time    `json:"resumeExpiresAt"`
	GraceExpiresAt    Time    `json:"graceExpiresAt,omitempty" wire:"positive"`
}

// Type implements [Message].
func (Installed) Type() string { return "device-credential-installed" }

// ReplyTo implements [Reply].
func (m Installed) ReplyTo() string { return m.ReqID }

// InstallStatus asks what became of the [Install] with the same ReqID.
type InstallStatus struct {
	V             Version `json:"v"`
	ReqID         string  `json:"reqId" wire:"id"`
	RelayDeviceID string  `json:"relayDeviceId" wire:"id"`
}

// Type implements [Message].
func (InstallStatus) Type() string { return "device-credential-install-status" }

// RequestID implements [Request].
func (m InstallStatus) RequestID() string { return m.ReqID }

// States of an [InstallStatusResult].
const (
	StateNotFound  = "not-found"
	StateCommitted = "committed"
)

// InstallStatusResult answers [InstallStatus]. Only a committed one has a Result.
type InstallStatusResult struct {
	V      Version    `json:"v"`
	ReqID  string     `json:"reqId" wire:"id"`
	State  string     `json:"state" wire:"oneof=not-found|committed"`
	Result *Installed `json:"result,omitempty"`
}

// Type implements [Message].
func (InstallStatusResult) Type() string { return "device-credential-install-status-result" }

// ReplyTo implements [Reply].
func (m InstallStatusResult) ReplyTo() string { return m.ReqID }

func (m InstallStatusResult) check() error {
	return require((m.State == StateCommitted) == (m.Result != nil), "result must come with state committed, and only then")
}

// Confirm renews the resume token that opened a splice.
type Confirm struct {
	V           Version `json:"v"`
	ReqID       string  `json:"reqId" wire:"id"`
	BasisConnID string  `json:"basisConnId" wire:"id"`
}

// Type implements [Message].
func (Confirm) Type() string { return "device-resume-confirm" }

// RequestID implements [Request].
func (m Confirm) RequestID() string { return m.ReqID }

// AcceptedAs says which of a device's two tokens it presented.
type AcceptedAs string

// The two tokens of a device.
const (
	AcceptedCurrent AcceptedAs = "current"
	AcceptedGrace   AcceptedAs = "grace"
)

// Confirmed answers [Confirm].
type Confirmed struct {
	V               Version    `json:"v"`
	ReqID           string     `json:"reqId" wire:"id"`
	CurrentVersion  int64      `json:"currentVersion" wire:"positive"`
	AcceptedAs      AcceptedAs `json:"acceptedAs" wire:"oneof=current|grace"`
	Renewed         bool       `json:"renewed"`
	ResumeExpiresAt Time       `json:"resumeExpiresAt"`
	GraceExpiresAt  Time       `json:"graceExpiresAt,omitempty" wire:"positive"`
}

// Type implements [Message].
func (Confirmed) Type() string { return "device-resume-confirmed" }

// ReplyTo implements [Reply].
func (m Confirmed) ReplyTo() string { return m.ReqID }

// Revoke disables all of a device's tokens and invites.
type Revoke struct {
	ReqID         string `json:"reqId" wire:"id"`
	RelayDeviceID string `json:"relayDeviceId" wire:"id"`
}

// Type implements [Message].
func (Revoke) Type() string { return "device-revoke" }

// RequestID implements [Request].
func (m Revoke) RequestID() string { return m.ReqID }

// Revoked answers [Revoke].
type Revoked struct {
	ReqID string `json:"reqId" wire:"id"`
}

// Type implements [Message].
func (Revoked) Type() string { return "device-revoked" }

// ReplyTo implements [Reply].
func (m Revoked) ReplyTo() string { return m.ReqID }

// ControlError answers any request that failed. Older hosts hang up on one
// whose ReqID is not pending.
type ControlError struct {
	ReqID string `json:"reqId" wire:"id"`
	Code  string `json:"code" wire:"id"`
}

// Type implements [Message].
func (ControlError) Type() string { return "control-error" }

// ReplyTo implements [Reply].
func (m ControlError) ReplyTo() string { return m.ReqID }
