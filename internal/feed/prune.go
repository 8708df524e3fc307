package feed

import (
	"context"
	"fmt"

	"example.com/relay/internal/pg"
)

// Only a prefix is ever deleted, so one mark tells readers what they missed.
const pruneSQL = `
	WITH oldest AS (
		SELECT position, bool_and(appended_at < now() - $1::interval) OVER (ORDER BY position) AS expired
		FROM (SELECT position, appended_at FROM relay_events ORDER BY position LIMIT $2) page
	), deleted AS (
		DELETE FROM relay_events WHERE position = ANY (ARRAY(SELECT position FROM oldest WHERE expired))
		RETURNING position
	), marked AS (
		UPDATE relay_feed_marks SET pruned = (SELECT max(position) FROM deleted)
		WHERE pruned < (SELECT max(position) FROM deleted)
	)
	SELECT count(*) FROM deleted`

// Prune deletes at most limit events that have outlived the retention, and
// returns how many. It also keeps the search for Head short.
func Prune(ctx context.Context, db pg.Sender, cfg Config, limit int) (deleted int, err error) {
	if limit < 1 {
		return 0, fmt.Errorf("feed prune limit %d: must be positive", limit)
	}
	if err := cfg.Validate(); err != nil {
		return 0, err
	}
	cfg = cfg.withDefaults()
	f := pg.NewFlight("prune-feed", pg.Background)
	f.Exec(advanceSQL, advanceRows, cfg.SettleAfter)
	f.Query(pg.Into(&deleted), pruneSQL, cfg.Retention, limit)
	err = db.Send(ctx, f)
	return deleted, err
}
