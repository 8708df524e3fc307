package main

import (
	"fmt"
	"time"

	"example.com/relay/internal/admin"
	"example.com/relay/internal/token"
)

type tokenCmd struct {
	Target      targetFlags   `embed:"" group:"Fleet"`
	Role        string        `default:"monitor" help:"monitor (read-only) or operator."`
	Life        time.Duration `default:"1h" help:"How long the token lasts, up to 30d."`
	Page        bool          `help:"Print a link to the status page that carries the token."`
	NewFleetKey bool          `help:"Print a new random fleet key in place of a token."`
}

func (c *tokenCmd) Run(con *console) error {
	if c.NewFleetKey {
		fmt.Fprintln(con.out, token.NewFleetKey())
		return nil
	}
	role, err := token.ParseRole(c.Role)
	if err != nil {
		return usagef("--role: %w", err)
	}
	// A fleet key is enough to sign with: only the page needs the fleet's URL.
	t := &target{}
	if f := c.Target; f.Keys != (fleetKeyFlags{}) && f.Dir == "" && f.DataDir == "" && !c.Page {
		t.keys, err = f.Keys.keys()
	} else {
		t, err = c.Target.resolve()
	}
	if err != nil {
		return err
	}
	if t.keys == nil {
		return usagef("--fleet-key-file or --fleet-key is required: tokens are signed with the fleet key")
	}
	signed, err := t.keys.Sign(role, c.Life)
	if err != nil {
		return usagef("--life: %w", err)
	}
	if c.Page {
		signed = t.URL + admin.PagePath + "#token=" + signed
	}
	fmt.Fprintln(con.out, signed)
	return nil
}
