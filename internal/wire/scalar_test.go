package wire

import (
	"strings"
	"testing"
	"time"
)

func TestParseOriginTakesOrdinaryTyping(t *testing.T) {
	for typed, want := range map[string]string{
		"https://relay.example.com":             "https://relay.example.com",
		"\ufeff HTTPS://Relay.Example.COM/\r\n": "https://relay.example.com",
		"https://relay.example.com:443":         "https://relay.example.com",
		"https://relay.example.com:08443//":     "https://relay.example.com:8443",
		"https://relay.example.com:80":          "https://relay.example.com:80",
		"http://LOCALHOST:80":                   "http://localhost",
		"http://127.0.0.1:8080/":                "http://127.0.0.1:8080",
		"http://[0:0:0:0:0:0:0:1]:9":            "http://[::1]:9",
		"https://[2001:DB8::1]":                 "https://[2001:db8::1]",
	} {
		if got, err := ParseOrigin(typed); got != want || err != nil {
			t.Errorf("ParseOrigin(%q) = %q, %v, want %q", typed, got, err, want)
		}
		if ValidOrigin(typed) != (typed == want) {
			t.Errorf("ValidOrigin(%q) = %v", typed, ValidOrigin(typed))
		}
	}
}

func TestParseOriginNamesTheCause(t *testing.T) {
	for typed, cause := range map[string]string{
		" ":                                               "empty",
		"relay.example.com":                               "https://",
		"wss://relay.example.com":                         "https://",
		"http://relay.example.com":                        "only for 127.0.0.1",
		"http://localhost.example.com":                    "only for 127.0.0.1",
		"https://relay.example.com/v1":                    "path",
		"https://relay.example.com?":                      "query",
		"https://relay.example.com#top":                   "fragment",
		"https://me:hunter2@example.com":                  "password",
		"https://me:hunter2@example.com%":                 "form",
		"https://":                                        "host name",
		"https://a..b":                                    "host name",
		"https://bücher.example":                          "punycode",
		"https://example.com:0":                           "port",
		"https://example.com:65536":                       "port",
		"https://" + strings.Repeat("a", MaxOriginLength): "at most",
	} {
		_, err := ParseOrigin(typed)
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParseOrigin(%.50q) = %v, want an error about %q that keeps the password out", typed, err, cause)
		}
	}
}

func TestHostValidate(t *testing.T) {
	const id = "P0jfZojup23bPfBt"
	for _, tc := range []struct {
		host  Host
		cause string
	}{
		{Host{"user", id}, ""},
		{Host{strings.Repeat("三", 256), id}, ""},
		{Host{"'; DROP TABLE --", id}, ""},
		{Host{"", id}, "empty"},
		{Host{strings.Repeat("u", 257), id}, "at most 256"},
		{Host{strings.Repeat("😀", 129), id}, "at most 256"},
		{Host{"a\x00b", id}, "NUL"},
		{Host{"a\xffb", id}, "UTF-8"},
		{Host{"user", id[1:]}, "host id"},
		{Host{"user", id[1:] + "="}, "host id"},
	} {
		err := tc.host.Validate()
		if (err == nil) != (tc.cause == "") || err != nil && !strings.Contains(err.Error(), tc.cause) {
			t.Errorf("Validate(%.30q) = %v, want %q", tc.host, err, tc.cause)
		}
	}
}

func TestLogIDTellsUsersApart(t *testing.T) {
	a, b := Host{"a", "P0jfZojup23bPfBt"}, Host{"b", "P0jfZojup23bPfBt"}
	if a.LogID() == b.LogID() || strings.Contains(a.HostID, a.LogID()) {
		t.Errorf("LogID = %s and %s", a.LogID(), b.LogID())
	}
}

func TestNewTokenIsValidAndFresh(t *testing.T) {
	if a, b := NewToken(), NewToken(); !ValidToken(a) || a == b {
		t.Errorf("NewToken = %s, then %s", a, b)
	}
}

func TestZeroTimeStandsForNone(t *testing.T) {
	if At(time.Time{}) != 0 || !Time(0).Time().IsZero() || At(Time(1500).Time()) != 1500 {
		t.Error("times do not convert both ways")
	}
}

func TestParseCapabilities(t *testing.T) {
	got := ParseCapabilities("future-v9, pending-conn-details ,", "any-region-v1,idle-regional-rehome-v2")
	if want := (Capabilities{PendingConnDetails: true, AnyRegion: true}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if !ParseCapabilities(CapIdleRehome).IdleRehome {
		t.Error("the rehome capability was not seen")
	}
}
