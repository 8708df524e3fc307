package main

import "example.com/relay/internal/selfhost"

// join takes the settings that tie a cell to a relay serve from its join directory.
func (c *cellCmd) join() error {
	if c.Join == "" {
		return nil
	}
	if c.Server.Database != (databaseFlags{}) || c.Keys != (fleetKeyFlags{}) || c.Identity != (identityFlags{}) {
		return usagef("--join supplies the database, the fleet key and the issuer: leave their flags out")
	}
	join, err := selfhost.ReadJoin(c.Join)
	if err != nil {
		return usagef("--join: %w", err)
	}
	// The cells' database role cannot change the schema.
	c.Server.Database.DatabaseURL, c.Server.NoMigrate = join.DatabaseURL, true
	c.Keys.FleetKeyFile, c.Identity.PublicKeyFile = join.FleetKeyFile, join.PublicKeyFile
	c.Identity.Issuer = origin(join.Issuer)
	return nil
}
