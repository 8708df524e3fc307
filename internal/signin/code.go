package signin

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/hex"
	"strings"
	"unicode"

	"example.com/relay/internal/wire"
)

// keyPrefix marks an access key for people and secret scanners, and keeps it
// from starting with a hyphen, which a command line would read as a flag.
const keyPrefix = "rk_"

// Crockford's alphabet has no letter that is mistaken for a digit.
var codeEncoding = base32.NewEncoding("0123456789ABCDEFGHJKMNPQRSTVWXYZ")

// newCode returns 80 random bits, as in 7K2M-QX9D-0HTB-4WNE.
func newCode() string {
	text := codeEncoding.EncodeToString(randomBytes(10))
	return text[:4] + "-" + text[4:8] + "-" + text[8:12] + "-" + text[12:]
}

// hashCode gives one hash for every way of typing or pasting a code.
func hashCode(typed string) string {
	return wire.HashToken(strings.Map(func(r rune) rune {
		if '！' <= r && r <= '～' { // as East Asian keyboards type ASCII
			r -= '！' - '!'
		}
		switch r = unicode.ToUpper(r); {
		case r == 'O':
			return '0'
		case r == 'I', r == 'L':
			return '1'
		case r == 'ー', !unicode.IsLetter(r) && !unicode.IsDigit(r):
			return -1
		}
		return r
	}, typed))
}

func newKeyID() string { return hex.EncodeToString(randomBytes(6)) }

func randomBytes(n int) []byte {
	raw := make([]byte, n)
	_, _ = rand.Read(raw) // crypto/rand never fails
	return raw
}
