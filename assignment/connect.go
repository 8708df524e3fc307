package assignment

import (
	"context"
	"fmt"
	"sync"

	"example.com/relay/internal/pg"
)

// Database is a pool of connections to a fleet's PostgreSQL, for the stores of
// this package and of package rehome.
type Database struct {
	sender
	close func()
}

// sender is pg.Sender under a name that keeps the field unexported.
type sender interface{ pg.Sender }

// Connect opens the database at url. It changes nothing, and fails unless the
// schema is the one that this release uses.
func Connect(ctx context.Context, url string) (*Database, error) {
	db, err := pg.Open(ctx, pg.Config{URL: url})
	if err != nil {
		return nil, err
	}
	if err := pg.CheckCurrent(ctx, db); err != nil {
		db.Close()
		return nil, fmt.Errorf("connect to the fleet's database: %w", err)
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var pinging sync.WaitGroup
	pinging.Go(func() { _ = db.Run(ctx) }) // it ends only with ctx
	return &Database{sender: db, close: func() {
		stop()
		pinging.Wait()
		db.Close()
	}}, nil
}

// Close waits for operations under way, and ends every connection.
func (db *Database) Close() { db.close() }
