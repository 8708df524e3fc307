package database

import (
	"context"
	"fmt"
	"math/rand/v2"

	"example.com/relay/assignment"
)

// Stored hosts are numbered, so that SQL can write a million and Go can name any.
const storedHostSQL = `lpad(n::text, 36, '0'), lpad(n::text, 16, '0')`

func storedHost(n int) assignment.Host {
	return assignment.Host{UserID: fmt.Sprintf("%036d", n), HostID: fmt.Sprintf("%016d", n)}
}

// newHost sorts at a random place among the stored hosts, as a real one would.
func (f *fleet) newHost() assignment.Host {
	return assignment.Host{UserID: storedHost(rand.IntN(max(f.stored, 1<<16))).UserID, HostID: fmt.Sprintf("n%015x", rand.Uint64()>>4)}
}

const storeHostsSQL = `
	WITH hosts (user_id, host_id, cell_id, incarnation) AS (
		SELECT ` + storedHostSQL + `, ($3::text[])[n % $5 + 1], ($4::uuid[])[n % $5 + 1]
		FROM generate_series($1::integer, $2::integer - 1) n
	), assigned AS (
		INSERT INTO relay_assignments (user_id, host_id, cell_id, epoch, reason)
		SELECT user_id, host_id, cell_id, 1, 'placement' FROM hosts
	), seated AS (
		INSERT INTO relay_seats (user_id, host_id, cell_id, incarnation, claim, generation, rehomable, claimed_at)
		SELECT user_id, host_id, cell_id, incarnation, 0, 1, true, now() FROM hosts
	)
	UPDATE relay_cells c SET reserved = reserved + seats
	FROM (SELECT cell_id, count(*) AS seats FROM hosts GROUP BY cell_id) added WHERE c.cell_id = added.cell_id`

// storeHosts writes count more connected hosts, and returns the number of the
// first. Host n is on cells[n % len(cells)].
func (f *fleet) storeHosts(ctx context.Context, count int, cells []assignment.Registration) (first int, err error) {
	var ids, incarnations []string
	for _, cell := range cells {
		ids, incarnations = append(ids, string(cell.Cell)), append(incarnations, cell.Incarnation.String())
	}
	first = f.stored
	f.stored += count
	return first, f.exec(ctx, storeHostsSQL, first, f.stored, ids, incarnations, len(cells))
}

// The moves are not ready, so that the director's dispatcher leaves them alone.
const queueRehomesSQL = `
	WITH decided AS (
		UPDATE relay_assignments SET wanted_region = $3, wanted_at = now()
		WHERE user_id >= $1 AND user_id < $2 AND host_id NOT LIKE 'n%' RETURNING user_id, host_id, cell_id, epoch
	)
	INSERT INTO relay_moves (user_id, host_id, kind, source_cell_id, source_epoch, ready_at)
	SELECT user_id, host_id, 'rehome', cell_id, epoch, now() + interval '1 day' FROM decided`

// queueRehomes has count stored hosts ask for the near region.
func (f *fleet) queueRehomes(ctx context.Context, first, count int) error {
	return f.exec(ctx, queueRehomesSQL, storedHost(first).UserID, storedHost(first+count).UserID, nearRegion)
}

// newHosts counts the seats of the hosts that newHost named.
func (f *fleet) newHosts(ctx context.Context) (seats int, err error) {
	err = f.conn.QueryRow(ctx, `SELECT count(*) FROM relay_seats WHERE host_id LIKE 'n%'`).Scan(&seats)
	return seats, err
}

// checkSeats fails a row whose work left a cell's count apart from its seats.
func (f *fleet) checkSeats(ctx context.Context) error {
	var wrong int
	err := f.conn.QueryRow(ctx, `
		SELECT count(*) FROM relay_cells LEFT JOIN (SELECT cell_id, count(*) AS seats FROM relay_seats GROUP BY 1) s USING (cell_id)
		WHERE reserved <> coalesce(seats, 0)`).Scan(&wrong)
	if wrong > 0 {
		return fmt.Errorf("%d cells have a reserved count that is not their number of seats", wrong)
	}
	return err
}
