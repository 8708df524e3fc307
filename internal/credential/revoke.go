package credential

import (
	"context"
	"fmt"

	"example.com/relay/internal/pg"
	"example.com/relay/internal/wire"
)

const (
	revokeSQL     = `SELECT relay_revoke_device($1, $2, $3, $4)`
	removeUserSQL = `SELECT relay_remove_user_credentials($1)`
)

// Revoke disables a device's tokens and invites, and succeeds if it has none.
// If anything changed, the feed gets an event that names cellID, so that the
// cell which has already closed the device's splices can ignore it.
func (s *Store) Revoke(ctx context.Context, cellID string, host wire.Host, deviceID string) error {
	if err := check(host, deviceID); err != nil {
		return err
	}
	c := change{name: "revoke-device", host: host, deviceID: deviceID}
	return s.apply(ctx, c, revokeSQL, nil, host.UserID, host.HostID, deviceID, cellID)
}

// RemoveUser deletes all of a user's credentials and tells the feed that the
// user is gone. To do so within a larger transaction, call the SQL function
// relay_remove_user_credentials there.
func (s *Store) RemoveUser(ctx context.Context, userID string) error {
	if err := wire.CheckText(userID, wire.MaxUserIDLength); err != nil {
		return fmt.Errorf("user id: %w", err)
	}
	f := pg.NewFlight("remove-user-credentials", pg.Request)
	f.Exec(removeUserSQL, userID)
	return s.db.Send(ctx, f)
}
