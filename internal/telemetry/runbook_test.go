package telemetry

import (
	"regexp"
	"strings"
	"testing"
)

// Terraform's alerts have the same anchors, which `make infra-check` tests.
func TestEveryAlertHasItsRunbookEntry(t *testing.T) {
	anchors := map[string]bool{}
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.+)$`).FindAllStringSubmatch(readRepoFile(t, "docs/operations.md"), -1) {
		anchors[strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(heading[1], "")), " ", "-")] = true
	}
	links := regexp.MustCompile(`operations\.md#(\S+)`).FindAllStringSubmatch(readRepoFile(t, "infra/prometheus/alerts.yml"), -1)
	if len(links) == 0 {
		t.Fatal("the rules link to no runbook entry")
	}
	for _, link := range links {
		if !anchors[link[1]] {
			t.Errorf("docs/operations.md has no heading for #%s", link[1])
		}
	}
}
