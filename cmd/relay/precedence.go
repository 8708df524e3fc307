package main

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

var (
	localFleets = []string{"dir", "data-dir"}
	credentials = []string{"admin-token", "admin-token-file", "fleet-key", "fleet-key-file"}
)

// preferFlags drops each variable that a flag on the command line contradicts.
// Kong does that only for a flag's own variable.
func preferFlags(command *kong.Context) error {
	var typed []string
	for _, step := range command.Path {
		if step.Flag != nil {
			typed = append(typed, step.Flag.Name)
		}
	}
	aimed := slices.ContainsFunc(command.Flags(), func(f *kong.Flag) bool { return f.Name == "url" })
	for _, f := range command.Flags() {
		for _, other := range typed {
			clash := aimed && slices.Contains(localFleets, f.Name) && slices.Contains(credentials, other)
			switch {
			case !slices.Contains(typed, f.Name) && (sameSecret(f.Name, other) || aimed && aimElsewhere(f.Name, other)):
				f.Target.SetZero()
			case clash:
				return usagef("--%s supplies the keys: leave --%s out, or give --url", f.Name, other)
			}
		}
	}
	return nil
}

// sameSecret leaves out --oidc-allow, which adds to its file.
func sameSecret(a, b string) bool {
	name := strings.TrimSuffix(a, "-file")
	return name == strings.TrimSuffix(b, "-file") && name != "oidc-allow"
}

// aimElsewhere reports whether two settings say which fleet to ask, or as whom,
// in ways that exclude each other. A directory says both.
func aimElsewhere(a, b string) bool {
	aims := func(name string) bool {
		return name == "url" || slices.Contains(localFleets, name) || slices.Contains(credentials, name)
	}
	return aims(a) && aims(b) && (slices.Contains(localFleets, a) || slices.Contains(localFleets, b))
}
