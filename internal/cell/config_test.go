package cell

import (
	"strings"
	"testing"
	"time"
)

func TestNewNamesTheBadSetting(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for want, edit := range map[string]func(*Config){
		"public URL: must not have a path": func(c *Config) { c.Origin += "/relay" },
		"cell id":                          func(c *Config) { c.ID = "" },
		"region":                           func(c *Config) { c.Region = "" },
		"hard cap 100":                     func(c *Config) { c.HardCap = 100 },
		"capacity 100001":                  func(c *Config) { c.Capacity = 100_001 },
		"drain grace 2h":                   func(c *Config) { c.DrainGrace = 2 * time.Hour },
		"silence timeout":                  func(c *Config) { c.Timers.Ping = time.Minute },
		"attach timeout -1s":               func(c *Config) { c.Timers.Attach = -time.Second },
		"invite attempts 17":               func(c *Config) { c.Credentials.InviteAttempts = 17 },
	} {
		cfg := r.config("a", r.db.DB)
		edit(&cfg)
		if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want one with %q", err, want)
		}
	}
}

func TestClockCorrectsOnlyWhatDelayCannotExplain(t *testing.T) {
	t.Parallel()
	sent := time.Unix(1000, 0)
	for database, want := range map[time.Duration]time.Duration{
		-20 * time.Second: -20 * time.Second,
		4 * time.Second:   0,
		25 * time.Second:  20 * time.Second,
	} {
		var c clock
		c.observe(sent, sent.Add(database), sent.Add(5*time.Second))
		if got := c.offset(); got != want {
			t.Errorf("database at %v of a 5 s trip: offset %v, want %v", database, got, want)
		}
	}
}
