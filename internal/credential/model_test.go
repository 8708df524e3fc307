package credential_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"example.com/relay/internal/credential"
	"example.com/relay/internal/wire"
)

// The model's clock ticks in minutes, so the real time that a run takes cannot
// carry it over a deadline.
const (
	inviteLife, reservation, cooldown, attempts = 9, 2, 1, 3
	resumeLife, graceLife                       = 12, 4
)

type modelInvite struct {
	device                               *modelDevice
	ended                                error
	expires, reservedUntil, coolingUntil int
	dials                                int
}

type modelDevice struct {
	host                  wire.Host
	id                    string
	current, grace        string
	version               int64
	expires, graceExpires int
	revoked               bool
	invite                *modelInvite
	installs              map[string]credential.Installed
}

type modelBasis struct {
	accepted credential.Accepted
	device   *modelDevice
	invite   *modelInvite
	dial     int
}

// model is the life cycle as plain state, checked against the store at each step.
type model struct {
	*fixture
	rand    *rand.Rand
	minute  int
	devices []*modelDevice
	invites map[string]*modelInvite
	tokens  []string
	bases   []modelBasis
	seen    map[string]bool // outcomes reached
}

func TestLifeCycleMatchesModel(t *testing.T) {
	t.Parallel()
	f := newFixture(t, credential.Config{
		InviteLife: inviteLife * time.Minute, InviteReservation: reservation * time.Minute, InviteCooldown: cooldown * time.Minute,
		InviteAttempts: attempts, InvitesPerMinute: -1, ResumeLife: resumeLife * time.Minute, ResumeGrace: graceLife * time.Minute,
	})
	seen := map[string]bool{}
	for seed := range uint64(12) {
		f.run(fmt.Sprint("seed ", seed), func(_ *testing.T, f *fixture) {
			m := &model{fixture: f, rand: rand.New(rand.NewPCG(seed, 0)), invites: map[string]*modelInvite{}, seen: seen}
			rival := f.withHost("rival", f.host.HostID).host
			m.devices = []*modelDevice{{host: f.host, id: phone}, {host: f.host, id: "tablet"}, {host: rival, id: phone}}
			m.create()
			steps := []func(){m.create, m.dialIn, m.dialIn, m.dialIn, m.dialIn, m.giveUp, m.installOne, m.installOne, m.confirmOne, m.confirmOne, m.tick, m.revokeOne}
			for range 200 {
				steps[m.rand.IntN(len(steps))]()
			}
		})
	}
	for _, outcome := range []error{
		credential.ErrUnknown, credential.ErrExpired, credential.ErrRevoked, credential.ErrConsumed, credential.ErrInvalidated,
		credential.ErrReserved, credential.ErrCoolingDown, credential.ErrInvalidBasis, credential.ErrHashMismatch, credential.ErrHashInUse,
		credential.ErrConfirmNotActive, credential.ErrConfirmRevoked, credential.ErrConfirmExpired, credential.ErrConfirmRetired,
	} {
		if !seen[outcome.Error()] {
			t.Errorf("no seed reached %v", outcome)
		}
	}
}

// recent favours the latest items, which are the ones still alive.
func recent[T any](r *rand.Rand, items []T) T {
	return items[max(len(items)-1-int(r.ExpFloat64()*2), 0)]
}

func (m *model) anyDevice() *modelDevice { return m.devices[m.rand.IntN(len(m.devices))] }

func (m *model) agree(op string, got, want error) (succeeded bool) {
	m.t.Helper()
	if !errors.Is(got, want) {
		m.t.Fatalf("minute %d: %s = %v, the model says %v", m.minute, op, got, want)
	}
	m.seen[fmt.Sprint(got)] = true
	return got == nil
}

func (m *model) tick() {
	minutes := []int{1, 1, 2, 4, 12}[m.rand.IntN(5)]
	m.minute += minutes
	m.pass(time.Duration(minutes) * time.Minute)
}

func (d *modelDevice) endInvite(how error) {
	if d.invite != nil && d.invite.ended == nil {
		d.invite.ended = how
	}
}

func (m *model) create() {
	d := m.anyDevice()
	invite, err := m.CreateInvite(m.ctx, d.host, d.id)
	m.agree("create", err, nil)
	d.endInvite(credential.ErrInvalidated)
	d.invite = &modelInvite{device: d, expires: m.minute + inviteLife}
	m.invites[invite.Token] = d.invite
	m.tokens = append(m.tokens, invite.Token)
}

func (m *model) holder(token string) *modelDevice {
	for _, d := range m.devices {
		if token == d.current || token == d.grace {
			return d
		}
	}
	return nil
}

func (m *model) dialIn() {
	token := recent(m.rand, m.tokens)
	basis := modelBasis{invite: m.invites[token], device: m.holder(token)}
	var want error
	var version int64
	switch i, d := basis.invite, basis.device; {
	case i != nil && i.ended != nil:
		want = i.ended
	case i != nil && i.expires <= m.minute:
		want = credential.ErrExpired
	case i != nil && i.dials == attempts:
		want = credential.ErrUsedUp
	case i != nil && i.reservedUntil > m.minute:
		want = credential.ErrReserved
	case i != nil && i.coolingUntil > m.minute:
		want = credential.ErrCoolingDown
	case i != nil:
		i.dials++
		i.reservedUntil = min(m.minute+reservation, i.expires)
		i.coolingUntil = i.reservedUntil + cooldown
		basis.device, basis.dial = i.device, i.dials
	case d == nil:
		want = credential.ErrUnknown
	case d.revoked:
		want = credential.ErrRevoked
	case token == d.current && d.expires > m.minute:
		version = d.version
	case token == d.grace && d.graceExpires > m.minute:
		version = d.version - 1
	default:
		want = credential.ErrExpired
	}
	got, err := m.Accept(m.ctx, home, m.host.HostID, token)
	if !m.agree("accept", err, want) {
		return
	}
	d := basis.device
	if got.Host != d.host || got.DeviceID != d.id || got.Version != version ||
		(got.AcceptedAs == wire.AcceptedGrace) != (token == d.grace) ||
		(got.GraceExpiresAt != 0) != (version > 0 && d.grace != "" && d.graceExpires > m.minute) {
		m.t.Fatalf("accepted %+v for %+v", got, d)
	}
	basis.accepted = got
	m.bases = append(m.bases, basis)
}

func (b modelBasis) reserved(minute int) bool {
	return b.invite != nil && b.invite.ended == nil && b.invite.dials == b.dial && b.invite.reservedUntil > minute
}

func (m *model) giveUp() {
	if len(m.bases) == 0 {
		return
	}
	b := recent(m.rand, m.bases)
	m.release(&b.accepted)
	if b.reserved(m.minute) {
		b.invite.reservedUntil, b.invite.coolingUntil = 0, m.minute+cooldown
		if b.dial == attempts {
			b.invite.ended = credential.ErrInvalidated
		}
	}
}

func (m *model) installOne() {
	d, token := m.anyDevice(), wire.NewToken()
	in := credential.Install{Mode: wire.ModeDirect, RequestID: fmt.Sprint(m.rand.IntN(40))}
	var want error
	if len(m.bases) > 0 && m.rand.IntN(2) == 0 {
		b := recent(m.rand, m.bases)
		d, in.Mode, in.Basis = b.device, wire.ModeRelayBasis, &b.accepted
		if !b.reserved(m.minute) {
			want = credential.ErrInvalidBasis
		}
	}
	if expected := m.anyDevice().current; expected != "" && m.rand.IntN(3) == 0 {
		in.ExpectedHash = wire.HashToken(expected)
		if want == nil && expected != d.current {
			want = credential.ErrHashMismatch
		}
	}
	if other := m.anyDevice(); want == nil && other.host != d.host && other.current != "" && m.rand.IntN(4) == 0 {
		token, want = other.current, credential.ErrHashInUse
	}
	in.Host, in.DeviceID, in.NewHash = d.host, d.id, wire.HashToken(token)
	got, err := m.Install(m.ctx, in)
	if stored, replay := d.installs[in.RequestID]; replay {
		if err != nil || got != stored {
			m.t.Fatalf("replay = %+v, %v, want %+v", got, err, stored)
		}
		return
	}
	if !m.agree("install", err, want) {
		return
	}
	d.grace, d.graceExpires = d.current, m.minute+graceLife
	if d.revoked {
		d.grace = ""
	}
	d.current, d.expires, d.revoked = token, m.minute+resumeLife, false
	d.version++
	if in.Mode == wire.ModeRelayBasis {
		d.endInvite(credential.ErrConsumed)
	}
	d.endInvite(credential.ErrInvalidated)
	if got.Version != d.version || (got.GraceExpiresAt != 0) != (d.grace != "") {
		m.t.Fatalf("installed %+v for %+v", got, d)
	}
	if d.installs == nil {
		d.installs = map[string]credential.Installed{}
	}
	d.installs[in.RequestID] = got
	m.tokens = append(m.tokens, token)
}

func (m *model) confirmOne() {
	if len(m.bases) == 0 {
		return
	}
	b := recent(m.rand, m.bases)
	d, version := b.device, b.accepted.Version
	isCurrent, isGrace := version == d.version, version == d.version-1 && d.grace != ""
	var want error
	switch {
	case b.invite != nil:
		want = credential.ErrConfirmNotActive
	case d.revoked:
		want = credential.ErrConfirmRevoked
	case isCurrent && d.expires <= m.minute, isGrace && d.graceExpires <= m.minute:
		want = credential.ErrConfirmExpired
	case isCurrent:
		d.expires = m.minute + resumeLife
	case !isGrace:
		want = credential.ErrConfirmRetired
	}
	in := m.confirmation(&b.accepted)
	in.Host = d.host
	got, err := m.Confirm(m.ctx, in)
	if m.agree("confirm", err, want) && (got.Renewed != isCurrent || got.Version != d.version || got.AcceptedAs != b.accepted.AcceptedAs) {
		m.t.Fatalf("confirmed %+v for %+v", got, d)
	}
}

func (m *model) revokeOne() {
	d := m.anyDevice()
	m.agree("revoke", m.Revoke(m.ctx, home, d.host, d.id), nil)
	d.revoked = d.version > 0
	d.endInvite(credential.ErrInvalidated)
}
