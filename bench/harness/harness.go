// Package harness is what every benchmark suite shares: row selection,
// interleaved sampling, targets, and the report.
//
// A target compares medians from one run. Nothing is stored between runs.
package harness

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// Suite is a group of rows that share their set-up.
type Suite struct {
	Name string
	Rows []string
	// Run measures some of Rows. With an error it returns what it finished.
	Run func(ctx context.Context, env *Env, rows []string) ([]Result, error)
}

// Env is what a suite is given.
type Env struct {
	Relay    string // the binary
	Tools    string // folder of the peers' programs
	Out      string // folder for anything worth keeping
	Rounds   int
	Duration time.Duration // of one sample
	Progress io.Writer
	Started  time.Time
}

// Logf prints a line of progress.
func (e *Env) Logf(format string, args ...any) {
	_, _ = fmt.Fprintf(e.Progress, "%4.0fs  %s\n", time.Since(e.Started).Seconds(), fmt.Sprintf(format, args...))
}

// Contender takes one sample each time that it is called.
type Contender struct {
	Name   string
	Sample func(ctx context.Context) (float64, error)
}

// Interleave samples every contender once per round, starting each round one
// further on, so that drift in the machine falls on all alike. Contenders of one
// name share a series.
func (e *Env) Interleave(ctx context.Context, row, unit string, contenders []Contender) ([]Series, error) {
	var series []Series
	seriesOf := map[string]int{}
	for _, c := range contenders {
		if _, known := seriesOf[c.Name]; !known {
			seriesOf[c.Name], series = len(series), append(series, Series{Name: c.Name})
		}
	}
	for round := range e.Rounds {
		figures := make([]string, len(contenders))
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			sample, err := contenders[i].Sample(ctx)
			if err != nil {
				return nil, fmt.Errorf("%s, %s: %w", row, contenders[i].Name, err)
			}
			s := &series[seriesOf[contenders[i].Name]]
			s.Samples = append(s.Samples, sample)
			figures[i] = contenders[i].Name + " " + Figure(sample)
		}
		e.Logf("%s %d/%d: %s (%s)", row, round+1, e.Rounds, strings.Join(figures, ", "), unit)
	}
	return series, nil
}

// Names lists what Select accepts.
func Names(suites []Suite) (names []string) {
	for _, suite := range suites {
		names = append(append(names, suite.Name), suite.Rows...)
	}
	return names
}

// Select cuts suites down to the named rows and suites. No names select all.
func Select(suites []Suite, names []string) (selected []Suite, err error) {
	wanted := map[string]bool{}
	for _, typed := range names {
		name := strings.ToLower(strings.TrimSpace(typed))
		if !slices.Contains(Names(suites), name) {
			return nil, fmt.Errorf("no row %q: choose from %s", typed, strings.Join(Names(suites), ", "))
		}
		wanted[name] = true
	}
	for _, suite := range suites {
		if len(names) > 0 && !wanted[suite.Name] {
			suite.Rows = slices.DeleteFunc(slices.Clone(suite.Rows), func(row string) bool { return !wanted[row] })
		}
		if len(suite.Rows) > 0 {
			selected = append(selected, suite)
		}
	}
	return selected, nil
}

// Sleep waits for d, or returns the cause of ctx's end.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
