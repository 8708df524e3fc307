package wire

import "time"

// Sizes. Lengths are in characters.
const (
	MaxIDLength         = 128
	MaxUserIDLength     = 256
	MaxOriginLength     = 2048
	MaxJWTLength        = 8192
	MaxRegionLength     = 128
	MaxUint             = 1<<53 - 1 // the largest integer that JavaScript holds exactly
	MaxBodyBytes        = 4 << 10   // a director request
	MaxControlToHost    = 64 << 10
	MaxControlToCell    = 1 << 20
	MaxSplicedMessage   = 8 << 20
	MaxHostConnections  = 8  // live plus pending; the lists in a hello ack hold no more
	MaxInviteAttempts   = 16 // the most that an app accepts
	MaxMeasuredRegions  = 64
	MaxMeasurementMs    = 120_000
	MaxAttachDeadlineMs = 60_000
	MaxDrainGraceMs     = 3_600_000
)

// The protocol's timers and counts, which are the servers' defaults.
const (
	FirstMessageTimeout = 2 * time.Second
	HandshakeTimeout    = 15 * time.Second
	ChallengeWindow     = 10 * time.Second
	ChallengeBackdate   = 2 * time.Second // the oldest hosts allow no clock skew
	RequestTimeout      = 10 * time.Second
	AttachTimeout       = 10 * time.Second
	PingPeriod          = 15 * time.Second
	SilenceTimeout      = 75 * time.Second
	OrphanGrace         = 30 * time.Second
	ExpiredJWTGrace     = 60 * time.Second
	ControlLease        = 6 * time.Hour
	ControlLeaseJitter  = 30 * time.Minute
	SignedOutMemory     = 24 * time.Hour
	InviteLife          = 570 * time.Second // apps refuse more than 10 minutes by their own clock
	InviteAttempts      = 5
	InviteReservation   = 15 * time.Second
	InviteCooldown      = 2 * time.Second
	InvitesPerMinute    = 30
	ResumeReservation   = 10 * time.Second
	ResumeLife          = 30 * 24 * time.Hour
	ResumeGrace         = 24 * time.Hour
	ConfirmDeadline     = 30 * time.Second
	CorrectionWindow    = 24 * time.Hour
)
