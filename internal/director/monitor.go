package director

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/relay/assignment"
	"example.com/relay/internal/account/share"
	"example.com/relay/internal/sys/loop"
	"example.com/relay/internal/wire"
)

// These count the store's judge periods, so that they scale with DeadAfter. By
// default a period is 500 ms.
const (
	periodsPerRound       = 6  // between routine probes of a cell
	periodsPerRecheck     = 2  // between probes of a doubtful cell
	periodsUntilGone      = 5  // of unbroken refusals, which is longer than a restart
	periodsOfHaste        = 10 // from a cell's first refusal, in which it is probed often
	periodsUntilUnhealthy = 6  // of failing verdicts, before the director is unready
)

// probeSpacing is the least time between probes of a cell that requests wait on.
const probeSpacing = 100 * time.Millisecond

// verdict is the inventory as one Judge call left it.
type verdict struct {
	cells   assignment.Inventory
	anyWell bool
	// begun is when the call gathered its probes.
	begun time.Time
	// superseded is closed when there is a newer verdict.
	superseded chan struct{}
}

// link is this director's own knowledge of one cell.
type link struct {
	probing  chan struct{}   // closed when the probe under way ends; nil if none is
	asked    chan struct{}   // the same for the next probe, if an assign waits for one
	cell     assignment.Cell // as that assign has it
	probedAt time.Time       // when the last probe began
	lost     bool            // the last probe failed
	lostAt   time.Time       // when the first of those failures ended
	// refusedAt is when the present run of refused probes began, or zero if there is none.
	refusedAt time.Time
	untold    bool // the last dead-cell notice failed
	// serving is set if the cell is late, but told its last probe that it still serves.
	serving bool
	// awaySince is when it began to serve from memory, or zero if it has the database.
	awaySince time.Time
	// unreported is set from a probe's end until a verdict has taken it in, and
	// news if it differs from the probe before.
	unreported, news bool
}

// monitor probes cells, has the database judge them, and shares the verdicts.
type monitor struct {
	cfg        Config
	client     *cellClient
	period     time.Duration
	wake       chan struct{} // for a verdict
	wakeProbes chan struct{}

	current atomic.Pointer[verdict]
	failing atomic.Bool
	// These count the requests that wait for a verdict.
	waitingAssigns  *share.Turns
	waitingResolves atomic.Int64

	mu    sync.Mutex // never held across I/O
	links map[assignment.CellID]*link
}

func newMonitor(cfg Config, client *cellClient) *monitor {
	m := &monitor{
		waitingAssigns: share.NewTurns(maxWaitingAssigns),
		cfg:            cfg, client: client, period: cfg.Assignments.JudgePeriod(),
		wakeProbes: make(chan struct{}, 1), wake: make(chan struct{}, 1), links: map[assignment.CellID]*link{},
	}
	m.current.Store(&verdict{superseded: make(chan struct{})})
	return m
}

func (m *monitor) latest() *verdict { return m.current.Load() }

func (m *monitor) databaseUsable() bool {
	begun := m.latest().begun
	return !begun.IsZero() && (!m.failing.Load() || time.Since(begun) < periodsUntilUnhealthy*m.period)
}

func (m *monitor) run(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	probes.Go(func() { m.runProbes(ctx) })
	task(m.cfg.Log, "judge-cells", m.wake).Run(ctx, func() (time.Duration, error) {
		err := m.judge(ctx)
		m.failing.Store(err != nil)
		loop.Signal(m.wakeProbes)
		return m.period, err
	})
}

// runProbes is apart from the verdicts, which may be waiting for the database.
func (m *monitor) runProbes(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	loop.Loop{Wake: m.wakeProbes}.Run(ctx, func() (time.Duration, error) {
		cells, rest := m.due()
		for _, cell := range cells {
			calls.Go(func() { m.probe(ctx, cell) })
		}
		return rest, nil
	})
}

func (m *monitor) judge(ctx context.Context) error {
	next := &verdict{begun: time.Now(), superseded: make(chan struct{})}
	probes := m.takeProbes()
	var err error
	if next.cells, err = m.cfg.Assignments.Judge(ctx, probes); err != nil {
		return err
	}
	next.anyWell = slices.ContainsFunc(next.cells, func(c assignment.Cell) bool { return !c.Late })
	old := m.current.Swap(next)
	close(old.superseded)
	for _, cell := range next.cells {
		switch was, known := old.cells.Find(cell.ID); {
		case cell.Dead && !was.Dead:
			m.cfg.Log.Warn().Str("event", "orca_relay_cell_dead").Str("deadCellId", string(cell.ID)).
				Bool("unreachable", cell.Unreachable).Bool("ready", cell.Ready).Bool("refusing", slices.Contains(probes.Refusing, cell.ID)).
				Int64("heartbeatAgeMs", cell.HeartbeatAge.Milliseconds()).Msg("cell is marked dead")
		case cell.CutOff && !was.CutOff:
			m.cfg.Log.Warn().Str("event", "orca_relay_cell_cut_off").Str("cutOffCellId", string(cell.ID)).
				Msg("cell has lost the database, and serves its hosts from memory")
		case known && was.Dead && !cell.Dead:
			m.cfg.Log.Info().Str("event", "orca_relay_cell_revived").Str("deadCellId", string(cell.ID)).Msg("cell is well again")
		}
	}
	return nil
}

// takeProbes hands over each result once. Those that a failed verdict loses are
// made good by the next round.
func (m *monitor) takeProbes() assignment.Probes {
	m.mu.Lock()
	defer m.mu.Unlock()
	probes := assignment.Probes{Round: periodsPerRound * m.period * 3 / 2}
	for id, l := range m.links {
		switch {
		case !l.unreported:
		case !l.lost:
			probes.Reached = append(probes.Reached, id)
			if l.serving {
				probes.Serving = append(probes.Serving, id)
			}
		case l.news:
			probes.Lost = append(probes.Lost, id)
		default:
			probes.StillLost = append(probes.StillLost, id)
		}
		if l.unreported && m.refusesForGood(l) {
			probes.Refusing = append(probes.Refusing, id)
		}
		l.unreported, l.news = false, false
	}
	return probes
}

func (m *monitor) refusesForGood(l *link) bool {
	return !l.refusedAt.IsZero() && time.Since(l.refusedAt) >= periodsUntilGone*m.period
}

// inHaste is true while a refusing cell's hosts wait to hear whether it is back or gone.
func (m *monitor) inHaste(cell assignment.Cell, l *link) bool {
	return !cell.Dead && time.Since(l.refusedAt) < periodsOfHaste*m.period
}

// due starts the probes that are owed, and forgets removed cells. It returns how
// soon the next is owed.
func (m *monitor) due() (cells []assignment.Cell, rest time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	inventory := m.latest().cells
	for id, l := range m.links {
		switch _, found := inventory.Find(id); {
		case found:
		case l.asked != nil: // it has registered since the last verdict
			inventory = append(slices.Clip(inventory), l.cell)
		case l.probing == nil:
			delete(m.links, id)
		}
	}
	rest = m.period
	for _, cell := range inventory {
		l, every := m.linkLocked(cell.ID), periodsPerRound*m.period
		switch {
		case l.asked != nil || m.inHaste(cell, l):
			every = min(probeSpacing, m.period)
		case cell.Unreachable || cell.Dead || cell.Late:
			every = periodsPerRecheck * m.period
		}
		switch left := every - time.Since(l.probedAt); {
		case l.probing != nil:
		case left > 0:
			rest = min(rest, left)
		default:
			l.probing, l.asked, l.probedAt = l.asked, nil, time.Now()
			if l.probing == nil {
				l.probing = make(chan struct{})
			}
			cells = append(cells, cell)
		}
	}
	return cells, rest
}

func (m *monitor) linkLocked(id assignment.CellID) *link {
	if m.links[id] == nil {
		m.links[id] = &link{}
	}
	return m.links[id]
}

// probe runs the probe that the cell's link has been marked for.
func (m *monitor) probe(ctx context.Context, cell assignment.Cell) {
	err := m.client.probe(ctx, cell, wire.PathHealth)
	var state wire.HeldResponse
	if err == nil && (cell.Late || m.failing.Load()) {
		state, _ = m.client.held(ctx, cell, nil) // one that cannot say does not serve
	}
	m.noteState(cell.ID, state)
	if err == nil && cell.Dead && cell.Late {
		// It has lost only the database, and would keep its hosts while refusing their devices.
		m.tellDead(ctx, cell)
	}
	changed, decisive := m.endProbe(cell, err)
	if changed && err != nil && ctx.Err() == nil {
		m.cfg.Log.Warn().Err(err).Str("probedCellId", string(cell.ID)).Msg("cell is out of this director's reach")
	}
	if changed || decisive || state.Serving && cell.Late && !cell.CutOff && !cell.Dead && !m.failing.Load() {
		loop.Signal(m.wake)
	}
}

func (m *monitor) noteState(id assignment.CellID, state wire.HeldResponse) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.linkLocked(id)
	l.serving = state.Serving
	if away := time.Duration(state.AwayMs) * time.Millisecond; away == 0 {
		l.awaySince = time.Time{}
	} else if state.Serving || away >= m.cfg.OutageLimit { // otherwise it refuses for another cause
		l.awaySince = time.Now().Add(-away)
	}
}

func (m *monitor) isLost(id assignment.CellID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.linkLocked(id).lost
}

// tellDead logs only the first of a run of failures, since every probe repeats it.
func (m *monitor) tellDead(ctx context.Context, cell assignment.Cell) {
	err := m.client.tell(ctx, cell, wire.PathCellDead)
	m.mu.Lock()
	l := m.linkLocked(cell.ID)
	first := err != nil && !l.untold
	l.untold = err != nil
	m.mu.Unlock()
	if first && ctx.Err() == nil {
		m.cfg.Log.Warn().Err(err).Str("deadCellId", string(cell.ID)).Msg("dead cell could not be told")
	}
}

// endProbe records a result. It is decisive if a verdict on it could mark the cell dead.
func (m *monitor) endProbe(cell assignment.Cell, err error) (changed, decisive bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l, lost := m.linkLocked(cell.ID), err != nil
	if changed = l.lost != lost; changed && lost {
		l.lostAt = time.Now()
	}
	if !isRefusal(err) {
		l.refusedAt = time.Time{}
	} else if l.refusedAt.IsZero() {
		l.refusedAt = time.Now()
	}
	l.lost, l.unreported, l.news = lost, true, l.news || changed
	close(l.probing)
	l.probing = nil
	haste := m.inHaste(cell, l)
	if haste || l.asked != nil {
		loop.Signal(m.wakeProbes)
	}
	return changed, haste && m.refusesForGood(l)
}
