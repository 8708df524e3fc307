package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"example.com/relay/internal/admin"
	"example.com/relay/internal/display"
	"example.com/relay/internal/localpg"
	"example.com/relay/internal/pg"
	"example.com/relay/internal/process"
	"example.com/relay/internal/wire"
)

const (
	// The oldest desktops allow only the challenge's backdating; newer ones 30 s more.
	skewWarning = wire.ChallengeBackdate
	skewFailure = 30 * time.Second
	clockFix    = "Turn on time synchronisation where the clock is wrong: `timedatectl set-ntp true`."

	fewSockets = 3000
)

func judgeSkew(skew time.Duration, other string) Finding {
	direction := "ahead of"
	if skew < 0 {
		skew, direction = -skew, "behind"
	}
	finding := found(Failed, "%s is %s %s this machine", other, display.Duration(skew), direction).fix(clockFix)
	switch {
	case skew <= skewWarning:
		return found(OK, "%s agrees with this machine", other)
	case skew <= skewFailure:
		finding.Status = Warning
	}
	return finding
}

func (d *doctor) checkClock(context.Context) Finding {
	if d.health == nil {
		return found(Skipped, "the relay was not reached")
	}
	served, err := http.ParseTime(d.health.Header.Get("Date"))
	if err != nil {
		return found(Skipped, "the answer had no Date header")
	}
	// The header is rounded down to a second, and was written at some point of the request.
	skew := served.Add(time.Second / 2).Sub(d.askedAt.Add(d.askedFor / 2))
	finding := judgeSkew(beyond(skew, (d.askedFor+time.Second)/2), "the server's clock")
	// On the server itself that compares a clock with itself.
	if finding.Status == OK && !clockSynchronised() {
		return found(Warning, "%s, but nothing keeps this machine's clock right", finding.Detail).fix(clockFix)
	}
	return finding
}

const databaseFactsSQL = `
	SELECT current_setting('server_version_num')::integer / 10000, pg_is_in_recovery(),
		current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off', clock_timestamp()`

func (d *doctor) checkDatabase(ctx context.Context) Finding {
	if d.DatabaseURL == "" {
		return d.checkReady(ctx)
	}
	const connectFix = "Check the URL's host, user, password and database, and that PostgreSQL is running and lets this machine in (pg_hba.conf)."
	db, err := pg.Open(ctx, pg.Config{URL: d.DatabaseURL})
	if err != nil {
		return found(Failed, "%v", err).fix(connectFix)
	}
	defer db.Close()
	pending, err := pg.Pending(ctx, db)
	if errors.Is(err, pg.ErrSchemaNewer) {
		return found(Failed, "%v", err).fix("Install the newer relay on this machine.")
	}
	var version int
	var replica, durable bool
	var now time.Time
	f := pg.NewFlight("doctor", pg.Request)
	f.Query(pg.Into(&version, &replica, &durable, &now), databaseFactsSQL)
	start := time.Now()
	if err == nil {
		err = db.Send(ctx, f)
	}
	trip := time.Since(start)
	clock := judgeSkew(beyond(now.Sub(start.Add(trip/2)), trip/2), "the database's clock")
	switch {
	case err != nil:
		return found(Failed, "%v", err).fix(connectFix)
	case replica:
		return found(Failed, "the server is a read-only replica").fix("Give the primary's URL.")
	case version < localpg.MinVersion:
		return found(Failed, "the server is PostgreSQL %d", version).fix(fmt.Sprintf("Use PostgreSQL %d or later.", localpg.MinVersion))
	case len(pending) > 0:
		return found(Warning, "%d migrations are pending", len(pending)).fix("Run `relay migrate`, or let the next start do it.")
	case !durable:
		return found(Warning, "commits are not durable, so a crash can lose pairings").fix("Set fsync and synchronous_commit to on.")
	case clock.Status != OK:
		return clock
	}
	return found(OK, "PostgreSQL %d, %s away, with the current schema", version, display.Duration(trip))
}

func (d *doctor) checkReady(ctx context.Context) Finding {
	if d.health == nil {
		return found(Skipped, "the relay was not reached, and no --database-url was given")
	}
	resp, _, err := d.get(ctx, wire.PathReady) //nolint:bodyclose // get has closed it
	if err != nil || resp.StatusCode != http.StatusOK {
		return found(Failed, "the relay cannot use its database, or has no token keys").fix("Its log names the cause. Give doctor --database-url to test the database from here.")
	}
	return found(OK, "the relay reports that it can use its database")
}

// checkDescriptors prefers what the running cells have to what this shell has.
func (d *doctor) checkDescriptors(context.Context) Finding {
	const fix = "Raise the cell's limit: LimitNOFILE=1048576 under systemd, --ulimit nofile=1048576 under Docker, or `ulimit -Hn` in its shell."
	finding := found(OK, "this shell may open %d files; a service's own limit can differ", process.DescriptorLimit())
	sockets := process.DescriptorLimit()
	if len(d.Cells) > 0 {
		least := slices.MinFunc(d.Cells, func(a, b admin.Cell) int { return cmp.Compare(a.HardCap, b.HardCap) })
		sockets, finding = least.HardCap, found(OK, "the lowest cap, that of cell %s, is %d sockets", least.ID, least.HardCap)
	}
	if sockets < fewSockets {
		finding.Status, finding.Fix = Warning, fix
	}
	return finding
}

// beyond returns the part of skew that doubt cannot account for.
func beyond(skew, doubt time.Duration) time.Duration { return skew - max(min(skew, doubt), -doubt) }
