package splice

import "unicode/utf8"

// textChecker validates UTF-8 that arrives in pieces cut at any byte.
type textChecker struct {
	partial [utf8.UTFMax]byte // the start of a character that the last piece cut
	n       uint8
}

func (t *textChecker) insideCharacter() bool { return t.n > 0 }

// accept reports whether the text so far can still be valid or, for the last
// piece of a message, whether it is.
func (t *textChecker) accept(p []byte, last bool) bool {
	for t.n > 0 && len(p) > 0 {
		t.partial[t.n] = p[0]
		t.n++
		p = p[1:]
		if char := t.partial[:t.n]; utf8.FullRune(char) {
			if !utf8.Valid(char) {
				return false
			}
			t.n = 0
		}
	}
	if last {
		return t.n == 0 && utf8.Valid(p)
	}
	for i := len(p) - 1; i >= 0 && i > len(p)-utf8.UTFMax; i-- {
		if !utf8.RuneStart(p[i]) {
			continue
		}
		// An impossible prefix counts as full, so it fails below at once.
		if !utf8.FullRune(p[i:]) {
			t.n = uint8(copy(t.partial[:], p[i:]))
			p = p[:i]
		}
		break
	}
	return utf8.Valid(p)
}
