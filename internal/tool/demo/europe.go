package demo

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"example.com/relay/client"
	"example.com/relay/internal/admin"
	"example.com/relay/internal/placement"
	"example.com/relay/internal/tool/devfleet"
	"example.com/relay/internal/wire"
)

const (
	regionEurope   = "europe-west1"
	locationHeader = "X-Client-Location"
	paris          = "48.9,2.4"
)

// Stage adds to cfg what the scene needs beyond the default fleet: a cell in
// Europe, and a director that takes this machine for its load balancer.
func Stage(cfg *devfleet.Config) {
	cfg.MetricsPeriod = metricsPeriod
	cfg.Cells = append(devfleet.DefaultCells(), devfleet.CellSpec{ID: "europe-1", Region: regionEurope})
	cfg.DirectorArgs = append(cfg.DirectorArgs, "--geo-header", locationHeader, "--trusted-proxies", "127.0.0.1")
}

// fromParis makes requests look like those of an Orca desktop there, as a load
// balancer passes them on.
type fromParis struct{ next http.RoundTripper }

func (p fromParis) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(locationHeader, paris)
	r.Header.Set(wire.HeaderCapabilities, strings.ReplaceAll(r.Header.Get(wire.HeaderCapabilities), wire.CapAnyRegion, ""))
	return p.next.RoundTrip(r)
}

func (s *scene) landInEurope(whole context.Context) error {
	host, err := client.NewHost(client.HostConfig{
		DirectorURL: s.fleet.Directors[0].URL, Key: client.NewHostKey(), Token: s.fleet.HostTokens("demo"),
		Region: devfleet.RegionUS, HTTPClient: &http.Client{Transport: fromParis{s.fleet.HTTPClient().Transport}},
	})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(whole)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		stop(host.Run(ctx))
	}()
	defer func() {
		stop(nil)
		<-stopped
	}()
	at, err := host.WaitOnline(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", err, context.Cause(ctx))
	}
	cell, err := s.cellIn(regionEurope, at)
	if err != nil {
		return err
	}
	director := &admin.Client{URL: s.fleet.Directors[0].URL, Token: s.fleet.AdminToken, HTTP: s.fleet.HTTPClient()}
	found, err := admin.Get[[]admin.Host](ctx, director, "/hosts?relayHostId="+host.ID())
	if err != nil {
		return err
	}
	if len(found) != 1 || found[0].ChosenBy != placement.ByLocation {
		return fmt.Errorf("the host's region was not chosen by its location: %+v", found)
	}
	s.say("Orca's apps can name only the US and Asia. A load balancer's header (staged) says %s.", paris)
	s.say("The director went by that location, and the host is online on %s.", cell.ID)
	stop(nil)
	<-stopped
	return s.fleet.Retire(whole, cell)
}
