package wire

import "strings"

// HeaderCapabilities lists what a host understands, separated by commas.
const HeaderCapabilities = "X-Orca-Host-Capabilities"

// Capability names.
const (
	CapPendingConnDetails = "pending-conn-details"
	CapIdleRehome         = "idle-regional-rehome-v1"
	CapAnyRegion          = "any-region-v1"
)

// Capabilities are the known entries of [HeaderCapabilities]. They apply to one
// socket or request.
type Capabilities struct {
	PendingConnDetails bool // takes kind and device id in a hello ack
	IdleRehome         bool // may be moved while idle
	AnyRegion          bool // takes the fleet's own region names
}

// ParseCapabilities reads the header's values and ignores unknown entries.
func ParseCapabilities(values ...string) Capabilities {
	var c Capabilities
	for _, value := range values {
		for name := range strings.SplitSeq(value, ",") {
			switch strings.TrimSpace(name) {
			case CapPendingConnDetails:
				c.PendingConnDetails = true
			case CapIdleRehome:
				c.IdleRehome = true
			case CapAnyRegion:
				c.AnyRegion = true
			}
		}
	}
	return c
}
