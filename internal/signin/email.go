package signin

import (
	"errors"
	"fmt"
	"net/mail"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxEmailLength = 254

// ParseEmail returns the stored form of an address as a person might type or
// paste it, "Ada <ada@example.com>" included.
func ParseEmail(typed string) (string, error) {
	text := strings.TrimSpace(strings.TrimPrefix(typed, "\ufeff"))
	if len(text) > 2*maxEmailLength {
		return "", fmt.Errorf("email: must be at most %d characters", maxEmailLength)
	}
	if named, err := mail.ParseAddress(text); err == nil {
		text = named.Address
	}
	email, err := canonicalEmail(text)
	if err != nil {
		return "", fmt.Errorf("email %q: %w", typed, err)
	}
	return email, nil
}

// canonicalEmail takes a bare address. It folds the case of ASCII alone, as
// Unicode folding would turn a look-alike such as the Kelvin sign into k.
func canonicalEmail(text string) (string, error) {
	if len(text) > maxEmailLength {
		return "", fmt.Errorf("must be at most %d characters", maxEmailLength)
	}
	local, domain, _ := strings.Cut(text, "@")
	if local == "" || strings.ContainsFunc(local, outOfPlace) || !validDomain(domain) || !utf8.ValidString(text) {
		return "", errors.New("must be an address such as ada@example.com")
	}
	return lowerASCII(text), nil
}

func outOfPlace(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(` "(),:;<>@[\]`, r) }

func validDomain(domain string) bool {
	for label := range strings.SplitSeq(domain, ".") {
		if label == "" || strings.ContainsFunc(label, func(r rune) bool { return r != '-' && !unicode.In(r, unicode.L, unicode.M, unicode.Nd) }) {
			return false
		}
	}
	return true
}

func lowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf {
			return unicode.ToLower(r)
		}
		return r
	}, text)
}
