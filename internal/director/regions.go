package director

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"example.com/relay/assignment"
	"example.com/relay/internal/edge"
	"example.com/relay/internal/wire"
)

const maxProbeOrigins = 2

// appRegions are the only region names that Orca's apps parse.
var appRegions = []string{wire.RegionUS, wire.RegionAsia}

// Aliases maps the region names of Orca's apps to fleet regions. A name without
// an entry stands for itself.
type Aliases map[string]string

// Region returns the fleet region that name stands for.
func (a Aliases) Region(name string) string { return cmp.Or(a[name], name) }

func (a Aliases) validate() error {
	for name, region := range a {
		if err := checkAppRegion(name); err != nil {
			return fmt.Errorf("region alias: %w", err)
		}
		if err := assignment.CheckName(region); err != nil {
			return fmt.Errorf("region alias for %s: %w", name, err)
		}
	}
	return nil
}

func checkAppRegion(name string) error {
	if !slices.Contains(appRegions, name) {
		return fmt.Errorf("region %q: Orca's apps know only %s and %s", name, wire.RegionUS, wire.RegionAsia)
	}
	return nil
}

// regionNames translates between one client's region names and the fleet's.
type regionNames struct {
	aliases Aliases
	// anyName is set for a client that takes the fleet's own names.
	anyName bool
}

func (d *Director) namesFor(r *http.Request) regionNames {
	return regionNames{d.cfg.Aliases, wire.ParseCapabilities(r.Header.Values(wire.HeaderCapabilities)...).AnyRegion}
}

func (n regionNames) toFleet(name string) string {
	if n.anyName {
		return name
	}
	return n.aliases.Region(name)
}

func (n regionNames) fromFleet(region string) (name string, ok bool) {
	if n.anyName {
		return region, true
	}
	i := slices.IndexFunc(appRegions, func(name string) bool { return n.aliases.Region(name) == region })
	if i < 0 {
		return "", false
	}
	return appRegions[i], true
}

// check refuses the names that this client cannot have meant.
func (n regionNames) check(req wire.AssignRequest) error {
	if n.anyName {
		return nil
	}
	var used []string
	if req.PreferredRegion != "" {
		used = append(used, req.PreferredRegion)
	}
	if req.RegionCorrection != nil {
		used = slices.AppendSeq(used, maps.Keys(req.RegionCorrection.Measurements))
	}
	for _, name := range used {
		if err := checkAppRegion(name); err != nil {
			return err
		}
	}
	return nil
}

func (d *Director) regions(c echo.Context) error {
	cells, err := d.cfg.Assignments.RecentInventory(c.Request().Context())
	if err != nil {
		return edge.Error{Status: http.StatusServiceUnavailable, Code: wire.CodeRegionCatalogUnavailable, RetryAfter: retryAfter, Cause: err}
	}
	names := d.namesFor(c.Request())
	origins := map[string][]string{}
	for _, cell := range cells {
		name, named := names.fromFleet(cell.Region)
		if named && cell.Healthy() && cell.Admission == assignment.General && len(origins[name]) < maxProbeOrigins {
			origins[name] = append(origins[name], cell.Origin)
		}
	}
	var catalog wire.RegionsResponse
	for _, name := range slices.Sorted(maps.Keys(origins)) {
		catalog.Regions = append(catalog.Regions, wire.Region{Region: name, ProbeOrigins: origins[name]})
	}
	c.Response().Header().Set("Vary", wire.HeaderCapabilities)
	return c.JSON(http.StatusOK, catalog)
}
