package node

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/rs/zerolog"

	"example.com/relay/assignment"
	"example.com/relay/internal/admin"
	"example.com/relay/internal/cell"
	"example.com/relay/internal/director"
	"example.com/relay/internal/pg"
	"example.com/relay/internal/signin"
	"example.com/relay/internal/telemetry"
	"example.com/relay/internal/testkit"
	"example.com/relay/internal/testkit/pgtest"
	"example.com/relay/internal/token"
	"example.com/relay/internal/wire"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// running is a node with every role.
type running struct {
	*Node
	t         *testing.T
	origin    string
	logs      testkit.Output
	interrupt context.CancelFunc
	ended     chan error
}

func run(t *testing.T, databaseURL string, edit func(*Config)) *running {
	t.Helper()
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	r := &running{t: t, origin: "http://" + listener.Addr().String(), ended: make(chan error, 1)}
	cfg := Config{
		Director:  &director.Config{Origin: r.origin},
		Cell:      &cell.Config{ID: "home", Region: wire.RegionUS, Origin: r.origin, HeartbeatPeriod: 200 * time.Millisecond},
		SignIn:    &signin.Config{Signer: testkit.Must(token.GenerateSigner(""))},
		Database:  pg.Config{URL: databaseURL},
		Store:     assignment.Config{DeadAfter: 3 * time.Second},
		FleetKeys: testkit.Must(token.ParseFleetKeys(token.NewFleetKey())),
		Log:       telemetry.NewLogger(&r.logs, zerolog.InfoLevel), MetricsPeriod: 100 * time.Millisecond,
	}
	if edit != nil {
		edit(&cfg)
	}
	r.Node = testkit.Must(New(t.Context(), cfg))
	var ctx context.Context
	ctx, r.interrupt = context.WithCancel(context.Background())
	go func() {
		defer close(r.ended)
		r.ended <- r.Run(ctx, listener, nil)
	}()
	t.Cleanup(func() {
		r.Abort()
		testkit.Check(t, testkit.Receive(t, "the node to stop", r.ended))
		if t.Failed() {
			t.Log(strings.Join(r.logs.Matching("WARNING"), ""))
		}
	})
	return r
}

func (r *running) get(path string) string {
	r.t.Helper()
	response, err := http.Get(r.origin + path)
	testkit.Check(r.t, err)
	defer response.Body.Close()
	return fmt.Sprintf("%d %s", response.StatusCode, strings.TrimSpace(string(testkit.Must(io.ReadAll(response.Body)))))
}

func (r *running) await(path, prefix string) {
	r.t.Helper()
	testkit.Until(r.t, time.Now().Add(testkit.Patience), func() error {
		if got := r.get(path); !strings.HasPrefix(got, prefix) {
			return fmt.Errorf("%s answers %s, want %s", path, got, prefix)
		}
		return nil
	})
}

func (r *running) fleet() admin.Fleet {
	r.t.Helper()
	client := &admin.Client{URL: r.origin, Token: func() (string, error) { return r.FleetKeys.Sign(token.RoleMonitor, time.Minute) }}
	fleet, err := admin.Get[admin.Fleet](r.t.Context(), client, "/fleet")
	testkit.Check(r.t, err)
	return fleet
}

// awaitLine waits until the latest metrics line says whether there is an outage, and memory in use.
func (r *running) awaitLine(outage bool, fromMemory int) {
	r.t.Helper()
	testkit.Eventually(r.t, fmt.Sprintf("a metrics line with outage %v and servingFromMemory %d", outage, fromMemory), func() bool {
		var line struct{ DatabaseOutageMs, ServingFromMemory *float64 }
		lines := r.logs.Matching(telemetry.Event)
		return len(lines) > 0 && json.Unmarshal([]byte(lines[len(lines)-1]), &line) == nil &&
			*line.DatabaseOutageMs > 0 == outage && int(*line.ServingFromMemory) == fromMemory
	})
}

func unavailable(cause string) string {
	return `503 {"error":"dependency_unavailable","cause":"` + cause + `"}`
}

func TestANodeWaitsAndSaysWhy(t *testing.T) {
	t.Parallel()
	databaseURL, link := pgtest.New(t).Proxied(t)
	link.Refuse()
	r := run(t, databaseURL+"&connect_timeout=2", nil)
	r.await(wire.PathReady, unavailable(causeDatabaseUnreachable))
	for _, path := range []string{wire.PathServing, wire.PathRegions, wire.PathHostControl, admin.Prefix + "/seats"} {
		testkit.Equal(t, path, r.get(path), unavailable(causeDatabaseUnreachable))
	}
	for _, path := range []string{wire.PathHealth, signin.PathJWKS, admin.PagePath, admin.PagePath + "/status.js"} {
		testkit.Equal(t, path, r.get(path)[:3], "200")
	}
	if fleet := r.fleet(); !fleet.Stale || fleet.DirectorOutage.State != admin.OutageWaiting {
		t.Errorf("the fleet reads %+v, want it stale and the director waiting", fleet)
	}
	r.awaitLine(true, 0)

	link.Heal()
	link.Blackhole()
	r.await(wire.PathReady, unavailable(causeDatabaseSilent))
	link.Heal()
	r.await(wire.PathReady, `200 {"ok":true}`)
	testkit.Equal(t, "/serving", r.get(wire.PathServing), `200 {"ok":true}`)
	r.awaitLine(false, 0)
	testkit.Equal(t, "warnings of the silence", len(r.logs.Matching("waiting for the database", causeDatabaseSilent)), 1)
}

func TestAnEarlyCallerWaitsForTheFirstTry(t *testing.T) {
	t.Parallel()
	databaseURL, link := pgtest.New(t).Proxied(t)
	link.Blackhole()
	began := time.Now()
	r := run(t, databaseURL+"&connect_timeout=60", func(cfg *Config) { cfg.Database.StatementTimeout = time.Minute })
	testkit.Equal(t, "the answer", r.get(wire.PathRegions), unavailable(causeStarting))
	if waited := time.Since(began); waited < firstTryHold {
		t.Errorf("refused after %v, want a wait of %v", waited, firstTryHold)
	}
	r.interrupt()
	testkit.Check(t, testkit.ReceiveWithin(t, 20*time.Second, "the node to leave a silent database", r.ended))
}

func TestWaitingEndsAtItsLimit(t *testing.T) {
	t.Parallel()
	databaseURL, link := pgtest.New(t).Proxied(t)
	link.Refuse()
	began := time.Now()
	r := run(t, databaseURL, func(cfg *Config) { cfg.DatabaseWait = time.Second })
	testkit.ErrorSays(t, testkit.Receive(t, "the node to give up", r.ended), "gave up waiting for the database after 1s", link.Addr())
	if waited := time.Since(began); waited < time.Second {
		t.Errorf("gave up after %v", waited)
	}
}

func TestWhatOnlyAnOperatorCanMendStopsAWaitingNode(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*url.URL){
		"password authentication failed": func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), "wrong") },
		`"absent" does not exist`:        func(u *url.URL) { u.Path = "/absent" },
		"run `relay migrate`":            func(*url.URL) {},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			databaseURL, link := pgtest.Empty(t).Proxied(t)
			address := testkit.Must(url.Parse(databaseURL))
			spoil(address)
			link.Refuse()
			r := run(t, address.String(), func(cfg *Config) { cfg.NoMigrate = true })
			testkit.Eventually(t, "the node to wait", r.Waiting)
			link.Heal()
			testkit.ErrorSays(t, testkit.Receive(t, "the node to stop", r.ended), want)
		})
	}
}

func TestAServerWithNoRoomIsWaitedFor(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	address, conn := testkit.Must(url.Parse(db.URL)), db.Conn(t)
	role := strings.TrimPrefix(address.Path, "/")
	testkit.Must(conn.Exec(t.Context(), "CREATE ROLE "+role+" LOGIN PASSWORD 'p' CONNECTION LIMIT 0"))
	t.Cleanup(func() { testkit.Must(conn.Exec(context.Background(), "DROP ROLE "+role)) })
	address.User = url.UserPassword(role, "p")
	run(t, address.String(), nil).await(wire.PathReady, unavailable(causeDatabaseFull))
}

func TestAWrongPasswordIsHeardOverASlowLink(t *testing.T) {
	t.Parallel()
	databaseURL, link := pgtest.Empty(t).Proxied(t)
	address := testkit.Must(url.Parse(databaseURL))
	address.User = url.UserPassword(address.User.Username(), "wrong")
	link.Refuse()
	r := run(t, address.String(), nil)
	testkit.Eventually(t, "the node to wait", r.Waiting)
	link.SetDelay(300 * time.Millisecond) // a login then outlasts a flight's patience in an outage
	link.Heal()
	testkit.ErrorSays(t, testkit.Receive(t, "the node to stop", r.ended), "password authentication failed")
}

func TestAReadOnlyServerIsWaitedFor(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	conn := db.Conn(t)
	alter := "ALTER DATABASE " + conn.Config().Database + " SET default_transaction_read_only = "
	testkit.Must(conn.Exec(t.Context(), alter+"on"))
	r := run(t, db.URL, nil)
	r.await(wire.PathReady, unavailable(causeDatabaseReadOnly))
	testkit.Must(conn.Exec(t.Context(), alter+"off"))
	r.await(wire.PathReady, "200")
}

func TestANameThatDoesNotResolveIsWaitedFor(t *testing.T) {
	cfg := testkit.Must(pgconn.ParseConfig("postgres://postgres/relay"))
	cfg.LookupFunc = func(context.Context, string) ([]string, error) { return nil, &net.DNSError{IsNotFound: true} }
	_, err := pgconn.ConnectConfig(t.Context(), cfg)
	testkit.Equal(t, "the cause", passingCause(err), causeDatabaseName)
}

func TestServingOutlastsReadyUntilTheOutageLimit(t *testing.T) {
	t.Parallel()
	const limit = 6 * time.Second
	db := pgtest.New(t)
	databaseURL, link := db.Proxied(t)
	r := run(t, databaseURL, func(cfg *Config) { cfg.OutageLimit = limit })
	r.await(wire.PathReady, "200")
	testkit.Eventually(t, "a snapshot with the cell", func() bool { return len(r.fleet().Cells) == 1 })
	// The director probes only the cells of its last verdict, which may be older than this one.
	in := db.Inspect(t)
	reachedAt := func() time.Time {
		return pgtest.Value[time.Time](in, `SELECT coalesce(max(reached_at), 'epoch') FROM relay_cell_health`)
	}
	first := reachedAt()
	testkit.Eventually(t, "the director to probe the cell", func() bool { return reachedAt().After(first) })

	link.Refuse()
	link.Cut()
	r.await(wire.PathReady, unavailable(causeDatabaseLost))
	r.await(wire.PathServing, `200 {"ok":true,"outageMs":`)
	r.awaitLine(true, 1)
	if o := r.fleet().DirectorOutage; o.State != admin.OutageFromMemory || o.ForMs <= 0 || (o.ForMs+o.LeftMs).Duration().Round(time.Second) != limit {
		t.Errorf("the director's outage reads %+v", o)
	}
	testkit.Eventually(t, "the cell to show as cut off", func() bool { return r.fleet().Cells[0].Health == "cut-off" })

	r.await(wire.PathServing, unavailable(causeOutageLimit))
	r.awaitLine(true, 0)
	testkit.Equal(t, "the director's state", r.fleet().DirectorOutage.State, admin.OutagePastLimit)
	testkit.Eventually(t, "the cell to show as past the limit, also after its next probes", func() bool {
		o := r.fleet().Cells[0].Outage
		return o.State == admin.OutagePastLimit && o.ForMs.Duration() > limit+2*time.Second
	})
	r.logs.Await(t, "the outage limit has passed")

	link.Heal()
	r.await(wire.PathServing, `200 {"ok":true}`)
	r.await(wire.PathReady, "200")
	r.logs.Await(t, "the database is back")
	testkit.Equal(t, "warnings", len(r.logs.Matching("the database is away; serving from memory")), 1)
	testkit.Eventually(t, "status to clear", func() bool { return len(admin.Problems(r.fleet(), nil)) == 0 })
}
