package credential

import (
	"context"

	"example.com/relay/internal/wire"
)

const revokeSQL = `SELECT relay_revoke_device($1, $2, $3, $4)`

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
