package harness

import (
	"context"
	"encoding/xml"
	"io"
	"slices"
	"strings"
	"testing"
)

func TestReportJudgesMediansAndSaysWhatWasMissed(t *testing.T) {
	report := Report{Results: []Result{{
		Title:  "a < b",
		Series: []Series{{"ours", []float64{9, 1, 2}}, {"peer", []float64{3, 5}}},
		Targets: []Target{
			{Of: "ours", Versus: "peer", Limit: 0.5},
			{Of: "ours", Limit: 1.9},
			{Of: "peer", Versus: "ours", Limit: 3, AtLeast: true},
			{Of: "ours", Versus: "absent", Limit: 100},
		},
	}}}
	table := report.Markdown()
	for _, want := range []string{
		"ours **2.00** (1.00–9.00)",
		"ours ÷ peer = 0.500, target ≤ 0.5: met",
		"ours = 2.00, target ≤ 1.9: **MISSED**",
		"peer ÷ ours = 2.00, target ≥ 3: **MISSED**",
		"1 of 4 targets met",
	} {
		if !strings.Contains(table, want) {
			t.Errorf("no %q in:\n%s", want, table)
		}
	}
	if err := xml.Unmarshal([]byte(report.SVG()), new(struct{})); err != nil {
		t.Errorf("plot: %v", err)
	}
}

func TestInterleaveRotatesTheOrder(t *testing.T) {
	turn := 0.0
	sample := func(context.Context) (float64, error) { turn++; return turn, nil }
	env := Env{Rounds: 2, Progress: io.Discard}
	series, err := env.Interleave(t.Context(), "row", "", []Contender{{"a", sample}, {"b", sample}})
	if err != nil || !slices.Equal(series[0].Samples, []float64{1, 4}) || !slices.Equal(series[1].Samples, []float64{2, 3}) {
		t.Fatalf("got %v, %v", series, err)
	}
}

func TestInterleavePoolsContendersOfOneName(t *testing.T) {
	turn := 0.0
	sample := func(context.Context) (float64, error) { turn++; return turn, nil }
	env := Env{Rounds: 1, Progress: io.Discard}
	series, err := env.Interleave(t.Context(), "row", "", []Contender{{"a", sample}, {"b", sample}, {"a", sample}})
	if err != nil || len(series) != 2 || !slices.Equal(series[0].Samples, []float64{1, 3}) || !slices.Equal(series[1].Samples, []float64{2}) {
		t.Fatalf("got %v, %v", series, err)
	}
}

func TestSelectTakesRowsAndSuites(t *testing.T) {
	suites := []Suite{{Name: "x", Rows: []string{"a", "b"}}, {Name: "y", Rows: []string{"c", "d"}}, {Name: "z", Rows: []string{"e"}}}
	got, err := Select(suites, []string{" B", "y"})
	if err != nil || len(got) != 2 || !slices.Equal(got[0].Rows, []string{"b"}) || len(got[1].Rows) != 2 {
		t.Fatalf("got %v, %v", got, err)
	}
	if _, err := Select(suites, []string{"f"}); err == nil || !strings.Contains(err.Error(), `"f"`) {
		t.Fatalf("unknown row: %v", err)
	}
}
