package wire

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// ParseOrigin returns the canonical form of an origin as a person might type
// it. The apps compare origins byte for byte, so every configured URL goes
// through here. Errors do not quote s, which may hold a password.
func ParseOrigin(s string) (string, error) {
	s = strings.TrimSpace(strings.TrimPrefix(s, "\ufeff"))
	switch {
	case s == "":
		return "", errors.New("must not be empty")
	case len(s) > MaxOriginLength:
		return "", fmt.Errorf("must be at most %d characters", MaxOriginLength)
	case !strings.Contains(s, "://"):
		return "", errors.New("must start with https://")
	}
	u, err := url.Parse(s)
	switch {
	case err != nil:
		return "", errors.New("must have the form https://host[:port]")
	case u.Scheme != "https" && u.Scheme != "http":
		return "", errors.New("must start with https://")
	case u.User != nil:
		return "", errors.New("must not have a user name or password")
	case strings.Trim(u.Path, "/") != "":
		return "", errors.New("must not have a path")
	case u.RawQuery != "" || u.ForceQuery:
		return "", errors.New("must not have a query")
	case u.Fragment != "":
		return "", errors.New("must not have a fragment")
	}
	host, err := canonicalHost(u.Hostname())
	if err != nil {
		return "", err
	}
	if u.Scheme == "http" && host != "127.0.0.1" && host != "localhost" && host != "[::1]" {
		return "", errors.New("must use https://; http:// is only for 127.0.0.1, localhost and [::1]")
	}
	origin := u.Scheme + "://" + host
	if u.Port() == "" {
		return origin, nil
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	if err != nil || port == 0 {
		return "", errors.New("must have a port from 1 to 65535")
	}
	if (u.Scheme == "https" && port == 443) || (u.Scheme == "http" && port == 80) {
		return origin, nil
	}
	return origin + ":" + strconv.FormatUint(port, 10), nil
}

// ValidOrigin reports whether s is already a canonical origin.
func ValidOrigin(s string) bool {
	canonical, err := ParseOrigin(s)
	return err == nil && canonical == s
}

func canonicalHost(name string) (string, error) {
	if name == "" {
		return "", errors.New("must have a host name")
	}
	if addr, err := netip.ParseAddr(name); err == nil && addr.Is6() && addr.Zone() == "" {
		return "[" + addr.String() + "]", nil
	}
	for label := range strings.SplitSeq(strings.TrimSuffix(name, "."), ".") {
		if label == "" || !isBase64URL(label) {
			return "", errors.New("must have a host name of ASCII letters, digits, hyphens and dots (use punycode for others)")
		}
	}
	return strings.ToLower(name), nil
}
