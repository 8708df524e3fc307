package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/posener/complete"
	"github.com/willabides/kongplete"
)

// The scripts ask the program at each Tab, so they outlast an upgrade. Where it
// offers nothing, as for a flag's value, the shell offers files.
var completionScripts = map[string]string{
	"bash": `_relay() {
	local IFS=$'\n'
	COMPREPLY=($(relay complete-line -- "${COMP_LINE:0:COMP_POINT}" 2>/dev/null))
}
complete -o default -F _relay relay
`,
	"zsh": `#compdef relay
_relay() {
	local -a offers
	offers=(${(f)"$(relay complete-line -- "${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)"})
	if (( $#offers )); then
		compadd -a offers
	else
		compset -P '--*='
		_files
	fi
}
if [[ $funcstack[1] == _relay ]]; then _relay "$@"; else compdef _relay relay; fi
`,
	"fish": `function __relay_offers
	relay complete-line -- (commandline -cp | string join ' ') 2>/dev/null | string match -r '.+'
end
complete -c relay -n '__relay_offers >/dev/null' -f -a '(__relay_offers)'
`,
}

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (c *completionCmd) Run(con *console) error {
	_, err := fmt.Fprint(con.out, completionScripts[c.Shell])
	return err
}

// completeLineCmd is what the scripts call.
type completeLineCmd struct {
	Line string `arg:"" help:"The command line up to the cursor."`
}

func (c *completeLineCmd) Run(con *console, parser *kong.Kong) error {
	tree, err := kongplete.Command(parser)
	if err != nil {
		return err
	}
	words := strings.Fields(c.Line)
	if len(words) < 2 || strings.HasSuffix(c.Line, " ") {
		words = append(words, "")
	}
	if len(words) < 2 {
		return nil
	}
	last := len(words) - 1
	args := complete.Args{All: words[1:], Completed: words[1:last], Last: words[last], LastCompleted: words[last-1]}
	tree = withDefaultFlags(tree, parser.Model.Node)
	for _, offer := range slices.Sorted(slices.Values(tree.Predict(args))) {
		if strings.HasPrefix(offer, args.Last) {
			fmt.Fprintln(con.out, offer)
		}
	}
	return nil
}

// withDefaultFlags offers the flags of a subcommand that may be left out, such
// as the "start" of "relay expose 22", on its parent.
func withDefaultFlags(command complete.Command, node *kong.Node) complete.Command {
	if node.DefaultCmd != nil {
		command.Flags = maps.Clone(command.Sub[node.DefaultCmd.Name].GlobalFlags)
	}
	for _, child := range node.Children {
		if sub, offered := command.Sub[child.Name]; offered {
			command.Sub[child.Name] = withDefaultFlags(sub, child)
		}
	}
	return command
}
