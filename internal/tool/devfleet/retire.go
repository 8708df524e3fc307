package devfleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"example.com/relay/assignment"
	"example.com/relay/internal/sys/wait"
)

const drainPatience = 20 * time.Second

// Retire stops a cell and removes it from the database, so that a later fleet in
// the same directory does not find it dead. A cell that stops may leave seats,
// which a director frees once it is marked dead. That takes another cell that is well.
func (f *Fleet) Retire(ctx context.Context, cell *Node) error {
	db, err := assignment.Connect(ctx, f.databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	cell.Stop(drainPatience)
	// There is no need to wait out the silence of a process that was seen to end.
	store := assignment.NewStore(db, assignment.Config{DeadAfter: time.Microsecond})
	for {
		err := store.RemoveCell(ctx, assignment.CellID(cell.ID))
		if !errors.Is(err, assignment.ErrCellHasSeats) {
			return err
		}
		if !wait.For(ctx, pollPeriod) {
			return fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}
