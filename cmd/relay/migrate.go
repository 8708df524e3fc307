package main

import (
	"context"
	"fmt"

	"example.com/relay/internal/pg"
)

type migrateCmd struct {
	Database databaseFlags `embed:""`
	DryRun   bool          `help:"List the pending migrations and change nothing."`
	SQL      bool          `name:"sql" help:"As --dry-run, with each migration's SQL."`
}

func (c *migrateCmd) Run(ctx context.Context, con *console) error {
	url, err := c.Database.url()
	if err != nil {
		return err
	}
	db, err := pg.Open(ctx, pg.Config{URL: url})
	if err != nil {
		return exitError{exitUsage, err}
	}
	defer db.Close()
	pending, err := pg.Pending(ctx, db)
	if err != nil {
		return err
	}
	for _, m := range pending {
		fmt.Fprintf(con.out, "-- pending: %04d %s\n", m.Version, m.Name)
		if c.SQL {
			fmt.Fprintln(con.out, m.SQL)
		}
	}
	if len(pending) > 0 && (c.DryRun || c.SQL) {
		return nil
	}
	if err := pg.Migrate(ctx, db); err != nil {
		return err
	}
	fmt.Fprintln(con.out, "The schema is current.")
	return nil
}
