//go:build browser

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/relay/holdsamples"
	"example.com/relay/internal/admin"
	"example.com/relay/internal/node"
	"example.com/relay/internal/testkit"
	"example.com/relay/internal/testkit/browsertest"
	"example.com/relay/internal/testkit/fleettest"
	"example.com/relay/internal/token"
	"example.com/relay/internal/wire"
)

const desktopWidth, tabletWidth, phoneWidth = 1200, 800, 390

// statusPage is the page in a browser, beside an operator of the same fleet.
type statusPage struct {
	*browsertest.Browser
	operator
}

func newStatusPage(t *testing.T, f *fleettest.Fleet) statusPage {
	t.Helper()
	p := statusPage{browsertest.Start(t), newOperator(t, f, token.RoleOperator)}
	p.Resize(desktopWidth)
	return p
}

func pageLink(f *fleettest.Fleet, origin string) string {
	return origin + admin.PagePath + "#token=" + testkit.Must(f.Admin(token.RoleMonitor).Token())
}

func (p statusPage) shown(selector string) string {
	p.t.Helper()
	return p.Evaluate(`document.querySelector('` + selector + `')?.innerText ?? ''`)
}

func (p statusPage) awaitText(selector string, phrases ...string) {
	p.t.Helper()
	testkit.Until(p.t, time.Now().Add(testkit.Patience), func() error {
		text := oneLine(p.shown(selector))
		if i := slices.IndexFunc(phrases, func(phrase string) bool { return !strings.Contains(text, phrase) }); i >= 0 {
			return fmt.Errorf("%s lacks %q: %s", selector, phrases[i], text)
		}
		return nil
	})
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// lengthsOfTime differ between two readings of one state, as does a hold that is still open.
var lengthsOfTime = regexp.MustCompile(`\b(\d+(\.\d+)?(ms|s|m|h))+\b|\(not Relay\) [\d.]+ ms|[\d.]+ ms \(not Relay\) \S+ ago \d+`)

func timeless(text string) string { return lengthsOfTime.ReplaceAllString(oneLine(text), "T") }

// differsFrom compares all that a reader sees with the report.
func (p statusPage) differsFrom(r statusReport) error {
	type reading struct{ selector, want string }
	view := r.Words()
	readings := []reading{{"#summary", view.Summary}, {"#banner", view.Stale}}
	if r.Stale {
		readings[1].want = "Stale data: " + view.Stale
	}
	for id, table := range map[string]admin.Table{
		"cells": view.Cells, "directors": view.Directors, "lockHolders": view.LockHolders,
		"holds": view.Holds, "sites": view.Sites, "depths": view.Depths, "moves": view.Moves,
	} {
		var words []string
		for _, entry := range slices.Concat(table.Rows...) {
			words = append(words, entry.Text)
		}
		readings = append(readings, reading{"#" + id + " tbody", strings.Join(words, " ")})
		if id != "holds" { // which has the note of sites
			readings = append(readings, reading{"#" + id + " p", strings.ReplaceAll(table.Note, "`", "")})
		}
	}
	var facts, problems string
	for _, fact := range view.Facts {
		facts += " " + fact.Label + " " + fact.Text
	}
	for _, problem := range r.Fleet.Problems {
		problems += fmt.Sprintf(" %s Evidence %s Fix %s Next %s", problem.Cause, problem.Evidence, strings.ReplaceAll(problem.Advice, "`", ""), problem.Next)
	}
	if problems == "" {
		problems = "none"
	}
	for _, read := range append(readings, reading{"#facts", facts}, reading{"#problems", problems}) {
		if got, want := timeless(p.shown(read.selector)), timeless(read.want); got != want {
			return fmt.Errorf("%s reads\n%q, and relay status --json has\n%q", read.selector, got, want)
		}
	}
	// The words might be wrong in both, so the figures are held to the keys that scripts read.
	cells := oneLine(p.shown("#cells tbody"))
	for _, c := range r.Cells {
		figures := fmt.Sprintf("%d/%d %d/%d %d", c.Reserved, c.Capacity, c.Connections, c.HardCap, c.Splices)
		if c.Health != admin.HealthLive {
			figures = fmt.Sprintf("%d/%d unknown unknown", c.Reserved, c.Capacity)
		}
		if want := oneLine(fmt.Sprint(c.ID, " ", c.Region, " ", c.Health, " ", c.AdmissionWords(), " ", figures)); !strings.Contains(cells, want) {
			return fmt.Errorf("the cells read %q, without %q", cells, want)
		}
	}
	return nil
}

const offScreenJS = `[...document.querySelectorAll('td, dd, li, p, circle, text')].filter((node) => {
	const box = node.getBoundingClientRect();
	return box.left < 0 || box.right > document.documentElement.clientWidth;
}).map((node) => node.outerHTML).join('\n')`

// agrees holds the page to `relay status --json` at each width.
func (p statusPage) agrees(state string) {
	p.t.Helper()
	for _, width := range []int{phoneWidth, tabletWidth, desktopWidth} {
		p.Resize(width)
		testkit.Until(p.t, time.Now().Add(testkit.Patience), func() error {
			var report statusReport
			_, out, errOut := p.run(p.t.Context(), "status --json")
			if err := json.Unmarshal([]byte(out), &report); err != nil {
				return fmt.Errorf("%w: %s", err, errOut)
			}
			if err := p.differsFrom(report); err != nil {
				return fmt.Errorf("%s, at %d px: %w", state, width, err)
			}
			return nil
		})
		if outside := p.Evaluate(offScreenJS); outside != "" {
			p.t.Errorf("%s, at %d px: off the screen:\n%s", state, width, outside)
		}
		p.Screenshot(fmt.Sprintf("status-%s-%d", state, width))
		p.Dark(true)
		p.Screenshot(fmt.Sprintf("status-%s-%d-dark", state, width))
		p.Dark(false)
	}
}

func smallCells(cfg *node.Config) {
	cfg.Version = "v1.4.0"
	if cfg.Cell != nil {
		cfg.Cell.Capacity, cfg.Cell.HardCap = 40, 150
	}
}

func TestBrowserPageFollowsDrainsAndRehome(t *testing.T) {
	f := fleettest.Start(t, fleettest.Options{Cells: threeCells, Directors: 2, Edit: smallCells})
	p := newStatusPage(t, f)
	p.expect("cells admit us-1 existing-only", 0)
	for range 22 {
		f.OnlineHost(wire.RegionUS)
	}
	p.expect("cells admit us-1", 0)
	p.Open(pageLink(f, f.DirectorURL()))
	p.awaitText("#summary", "3 of 3 cells live, 22 hosts connected")
	p.awaitText("#directors", "live, answering", "v1.4.0")
	testkit.Equal(t, "directors", p.Evaluate(`String(document.querySelectorAll('#directors tbody tr').length)`), "2")
	p.agrees("well")

	p.expect("rehome enable --not-before 2999-01-04T09:00:00Z", 0)
	p.expect("cells hold us-2", 0)
	p.expect("cells drain us-2 --pace 0s --grace 0s", 0)
	p.awaitText("#cells", "draining, 22 hosts left, held")
	p.awaitText("#depths", "us-2 queued 22 drain")
	p.awaitText("#moves", "the first 20 of 22")
	p.awaitText("#facts", "Rehome off until 2999-01-04T09:00:00Z")
	p.agrees("draining")

	p.expect("cells release us-2", 0)
	p.awaitText("#cells", "us-2 us-central1 live drained 0/40")
	p.agrees("drained")
}

func TestBrowserPageNamesHoldsAndTheirHolders(t *testing.T) {
	f := fleettest.Start(t, fleettest.Options{Cells: threeCells, Directors: 2, Edit: smallCells})
	p := newStatusPage(t, f)
	for _, region := range slices.Repeat([]string{wire.RegionUS, wire.RegionUS, wire.RegionAsia}, 8) {
		f.OnlineHost(region)
	}
	f.RehomeWithSlowCommit()
	p.Open(pageLink(f, f.DirectorURL()))
	p.awaitText("#sites tbody tr", "rehome-target-row", "asia-1")

	psql := f.Conn(t)
	testkit.Must(psql.Exec(t.Context(), "SET application_name = psql; BEGIN; SELECT FROM relay_cells WHERE cell_id = 'us-1' FOR UPDATE"))
	p.expect("cells resize us-1 41", exitFailed)
	p.awaitText("#lockHolders", "application psql", "the row of cell us-1")
	p.awaitText("#problems", "pg_terminate_backend")

	// The problem's age goes on changing, and the reader's selection must outlast that.
	const selectionJS = `getSelection().toString()`
	selection := p.Evaluate(`getSelection().selectAllChildren(document.querySelector('#problems li p')), ` + selectionJS)
	testkit.Contains(t, selection, "has held the row of cell us-1")
	for range 2 {
		before := p.shown("#lockHolders")
		testkit.Eventually(t, "a refresh", func() bool { return p.shown("#lockHolders") != before })
	}
	testkit.Equal(t, "the selection", p.Evaluate(selectionJS), selection)
	testkit.Contains(t, p.Evaluate(`getComputedStyle(document.querySelector('h2'), '::after').content`), "paused")
	p.Evaluate(`getSelection().empty(), ''`)
	testkit.Eventually(t, "the problem to go on", func() bool { return p.shown("#problems li p") != selection })
	p.agrees("locked") // docs/status.png is its widest screenshot
	testkit.Must(psql.Exec(t.Context(), "ROLLBACK"))

	for i, site := range holdsamples.Sites() {
		f.Directors[1].Metrics.Holds.Record(site, time.Millisecond<<i/2)
	}
	p.awaitText("#sites", "removal", "resize", "outside")
	const coloursJS = `String(new Set([...document.querySelectorAll('%s circle')].map((dot) => getComputedStyle(dot).stroke)).size)`
	for _, where := range []string{"#sites", ".plot"} {
		testkit.Equal(t, "colours in "+where, p.Evaluate(fmt.Sprintf(coloursJS, where)), fmt.Sprint(len(holdsamples.Sites())+1))
	}
	p.agrees("every-site")
}

func TestBrowserPageThroughFailures(t *testing.T) {
	f := fleettest.Start(t, fleettest.Options{Cells: threeCells, Edit: func(cfg *node.Config) {
		smallCells(cfg)
		cfg.Store.DeadAfter = 5 * time.Second
	}})
	p := newStatusPage(t, f)
	host, _ := f.OnlineHost(wire.RegionAsia)
	f.Splice(host, f.NewDevice(host, "phone"))
	f.EnableRehome()
	p.Open(pageLink(f, f.DirectorURL()))
	p.awaitText("#cells", "asia-1 asia-east2 live general 1/40 3/150 1")

	f.Cell("asia-1").Kill()
	p.awaitText("#cells", "asia-1 asia-east2 dead")
	p.awaitText("#facts", "a cell went silent in the last 5 minutes")
	p.agrees("dead")
	p.await("cells", 0, "/40 unknown unknown unknown")

	f.Inspect(t).Exec(`SELECT relay_open_history(0, 'promotion'), relay_note_recovered(2, 3)`)
	p.awaitText("#facts", "a promotion was noticed")
	p.awaitText("#problems", "assignments: 2, device records: 3")

	cutOff, director := f.Cell("us-2").DBProxy, f.Directors[0].DBProxy
	cutOff.Refuse()
	cutOff.Cut()
	p.awaitText("#problems", "us-2 is", "it has been serving from memory for")
	director.Refuse()
	director.Cut()
	p.awaitText("#problems", "the director has been serving from memory for")
	p.agrees("outage")
	cutOff.Heal()
	director.Heal()
	testkit.Eventually(t, "the outages to go", func() bool { return !strings.Contains(p.shown("body"), "from memory") })

	testkit.Must(f.Conn(t).Exec(t.Context(), "BEGIN; LOCK relay_cells"))
	p.awaitText("#problems", "has held the whole table relay_cells")
	p.awaitText("#banner", "Stale data", "s old")
	p.awaitText("#depths", "unknown")
	p.awaitText("#cells", "us-1")
	p.Resize(phoneWidth)
	testkit.Equal(t, "faded parts", p.Evaluate(`String([...document.querySelectorAll('*')].filter((node) => getComputedStyle(node).opacity < 1).length)`), "0")
	testkit.Equal(t, "scrolled, and the banner's top", p.Evaluate(
		`scrollTo(0, document.body.scrollHeight), [scrollY > 0, Math.round(document.querySelector('#banner').getBoundingClientRect().top)].join()`), "true,0")

	f.Directors[0].Kill()
	p.awaitText("#banner", "the director does not answer", "This snapshot is from")
	p.awaitText("#cells", "us-1")
	testkit.Equal(t, "problems that nobody vouches for", p.shown("#problems"), "")
	p.Screenshot("status-no-director")
}

func TestBrowserPageTakesATokenOrItsLinkAndKeepsTextAsText(t *testing.T) {
	f := fleettest.Start(t, fleettest.Options{})
	f.AddHostileCell()
	p := newStatusPage(t, f)
	bearer := testkit.Must(f.Admin(token.RoleMonitor).Token())
	for _, typed := range []struct{ text, selector, want string }{
		{"not.a.token", "#banner", "refused"},
		{f.DirectorURL() + admin.PagePath, "#banner", "neither a token nor a link"},
		{" " + bearer + " ", "#cells", "us-1"},
		{"Bearer " + bearer, "#cells", "us-1"},
		{" " + pageLink(f, f.DirectorURL()) + " ", "#cells", "us-1"},
	} {
		p.Open(f.DirectorURL() + admin.PagePath + "/")
		p.Paste("#token", typed.text)
		p.Click("button")
		p.awaitText(typed.selector, typed.want)
		if page := p.shown("body"); typed.selector == "#banner" && strings.Contains(page, "us-1") {
			t.Errorf("the page shows the fleet without a token: %s", page)
		}
		p.Evaluate(`sessionStorage.clear(), ''`)
	}
	p.Open(pageLink(f, f.DirectorURL()))
	for _, selector := range []string{"#cells", "#sites", "#holds", "#moves", "#problems"} {
		p.awaitText(selector, "<img src=x")
	}
	testkit.Equal(t, "the title and the count of images", p.Evaluate("document.title + document.images.length"), "Relay status0")
	p.Resize(phoneWidth)
	testkit.Equal(t, "what long names push off the screen", p.Evaluate(offScreenJS), "")
}

func TestBrowserPageOutlastsADirectorThatSendsNoWords(t *testing.T) {
	f := fleettest.Start(t, fleettest.Options{})
	var earlier atomic.Bool
	director := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(f.DirectorURL())))
	balancer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if earlier.Load() && r.URL.Path == admin.FleetPath {
			fmt.Fprint(w, `{"stale":false,"ageMs":1,"cells":[],"depths":[],"moves":[],"directorHolds":[],"history":{}}`)
			return
		}
		director.ServeHTTP(w, r)
	}))
	t.Cleanup(balancer.Close)
	p := newStatusPage(t, f)
	p.Open(pageLink(f, balancer.URL))
	p.awaitText("#cells", "us-1")
	earlier.Store(true)
	p.awaitText("#banner", "a director of an earlier release")
	p.awaitText("#cells", "us-1")
	earlier.Store(false)
	testkit.Eventually(t, "the banner to go", func() bool { return p.shown("#banner") == "" })
}

func TestBrowserPageKeepsItsSummaryAndBannerAsText(t *testing.T) {
	f := fleettest.Start(t, fleettest.Options{})
	director := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(f.DirectorURL())))
	hostile := testkit.Must(admin.Get[admin.Fleet](t.Context(), f.Admin(token.RoleMonitor), "/fleet"))
	hostile.View.Summary, hostile.View.Stale = fleettest.HostileText, fleettest.HostileText
	balancer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == admin.FleetPath {
			_, _ = w.Write(testkit.Must(json.Marshal(hostile)))
			return
		}
		director.ServeHTTP(w, r)
	}))
	t.Cleanup(balancer.Close)
	p := newStatusPage(t, f)
	p.Open(pageLink(f, balancer.URL))
	p.awaitText("#summary", "<img src=x")
	p.awaitText("#banner", "<img src=x")
}
