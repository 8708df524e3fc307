package wire

import (
	"encoding/json"
	"errors"
	"fmt"
)

// AssignRequest is the body of POST /v1/assign.
type AssignRequest struct {
	V                Version                  `json:"v"`
	RelayHostID      string                   `json:"relayHostId" wire:"hostId"`
	Reconnect        bool                     `json:"reconnect,omitempty"`
	PreferredRegion  string                   `json:"preferredRegion,omitempty" wire:"text=128"`
	RegionCorrection *RegionCorrectionRequest `json:"regionCorrection,omitempty"`
}

// AssignResponse answers [AssignRequest]. Older hosts reject RegionCorrection,
// so set it only if the request had one.
type AssignResponse struct {
	V                Version                   `json:"v"`
	CellURL          string                    `json:"cellUrl" wire:"origin"`
	AssignmentEpoch  int64                     `json:"assignmentEpoch"`
	Lease            string                    `json:"lease" wire:"text=8192"`
	RegionCorrection *RegionCorrectionResponse `json:"regionCorrection,omitempty"`
}

// Values in a region correction.
const (
	ActionIssueWindow = "issue-window"
	ActionReport      = "report"

	OutcomeConclusive   = "conclusive"
	OutcomeInconclusive = "inconclusive"

	ReportAccepted = "accepted"
)

// RegionCorrectionRequest asks for a measurement window, or reports in one. The
// fields after Action belong to a report.
type RegionCorrectionRequest struct {
	V               Version      `json:"v"`
	Action          string       `json:"action" wire:"oneof=issue-window|report"`
	Generation      int64        `json:"generation,omitempty" wire:"positive"`
	AssignmentEpoch int64        `json:"assignmentEpoch,omitempty" wire:"positive"`
	PolicyVersion   int          `json:"policyVersion,omitempty" wire:"range=1-1"`
	Outcome         string       `json:"outcome,omitempty" wire:"oneof=conclusive|inconclusive"`
	Measurements    Measurements `json:"measurements,omitempty"`
	Reason          string       `json:"reason,omitempty" wire:"text=64"`
}

func (r RegionCorrectionRequest) check() error {
	switch {
	case r.Action == ActionIssueWindow:
		return nil
	case r.Generation == 0 || r.AssignmentEpoch == 0 || r.PolicyVersion == 0 || r.Outcome == "":
		return errors.New("a report must have generation, assignmentEpoch, policyVersion and outcome")
	case r.Outcome == OutcomeConclusive:
		return require(len(r.Measurements) > 0, "a conclusive report must have measurements")
	default:
		return require(r.Reason != "", "an inconclusive report must have a reason")
	}
}

// Measurements maps a region's name to its round trip in milliseconds.
type Measurements = map[string]float64

func decodeMeasurements(raw []byte, dst *Measurements) error {
	o, err := parseObject(raw)
	if err != nil {
		return err
	}
	if len(o) > MaxMeasuredRegions {
		return fmt.Errorf("must name at most %d regions", MaxMeasuredRegions)
	}
	*dst = make(Measurements, len(o))
	for region, value := range o {
		if err := CheckText(region, MaxRegionLength); err != nil {
			return fmt.Errorf("region name: %w", err)
		}
		ms, err := number(value)
		if err != nil || ms < 0 || ms > MaxMeasurementMs {
			return fmt.Errorf("must be numbers from 0 to %d", MaxMeasurementMs)
		}
		(*dst)[region] = ms
	}
	return nil
}

// RegionCorrectionResponse has a Window or a ReportStatus.
type RegionCorrectionResponse struct {
	V            Version                 `json:"v"`
	Window       *RegionCorrectionWindow `json:"window,omitempty"`
	ReportStatus string                  `json:"reportStatus,omitempty" wire:"oneof=stale|expired|basis-changed|duplicate|accepted"`
}

func (r RegionCorrectionResponse) check() error {
	return require((r.Window != nil) != (r.ReportStatus != ""), "must have either window or reportStatus")
}

// RegionCorrectionWindow is the permission to make one report.
type RegionCorrectionWindow struct {
	Generation      int64   `json:"generation"`
	ExpiresAt       Time    `json:"expiresAt"`
	AssignmentEpoch int64   `json:"assignmentEpoch"`
	IncumbentRegion string  `json:"incumbentRegion" wire:"text=128"`
	PolicyVersion   Version `json:"policyVersion"`
}

// ResolveRequest is the body of POST /v1/resolve.
type ResolveRequest struct {
	V           Version `json:"v"`
	RelayHostID string  `json:"relayHostId" wire:"hostId"`
	ResumeToken string  `json:"resumeToken" wire:"token"`
}

// ResolveResponse answers [ResolveRequest].
type ResolveResponse struct {
	V               Version `json:"v"`
	CellURL         string  `json:"cellUrl" wire:"origin"`
	AssignmentEpoch int64   `json:"assignmentEpoch"`
	LeaseExpiresAt  Time    `json:"leaseExpiresAt"`
}

// RegionsResponse answers GET /v1/regions.
type RegionsResponse struct {
	V       Version  `json:"v"`
	Regions []Region `json:"regions"`
}

// Region lists the one or two origins that a host may probe for a region.
type Region struct {
	Region       string   `json:"region" wire:"text=128"`
	ProbeOrigins []string `json:"probeOrigins" wire:"origin"`
}

// MarshalJSON writes a nil list as [].
func (r RegionsResponse) MarshalJSON() ([]byte, error) {
	type plain RegionsResponse
	r.Regions = orEmpty(r.Regions)
	return json.Marshal(plain(r))
}

func (r RegionsResponse) check() error {
	names, origins := map[string]bool{}, map[string]bool{}
	for _, region := range r.Regions {
		if n := len(region.ProbeOrigins); n < 1 || n > 2 {
			return errors.New("a region must have 1 or 2 probeOrigins")
		}
		if names[region.Region] {
			return errors.New("a region is repeated")
		}
		names[region.Region] = true
		for _, origin := range region.ProbeOrigins {
			if origins[origin] {
				return errors.New("a probe origin is repeated")
			}
			origins[origin] = true
		}
	}
	return nil
}

// UnmarshalJSON validates the request and ignores unknown keys.
func (r *AssignRequest) UnmarshalJSON(data []byte) (err error) {
	*r, err = decodeBody[AssignRequest](data, lenient)
	return err
}

// UnmarshalJSON validates the request and ignores unknown keys.
func (r *ResolveRequest) UnmarshalJSON(data []byte) (err error) {
	*r, err = decodeBody[ResolveRequest](data, lenient)
	return err
}

// Response is the body of a director's 200.
type Response interface {
	AssignResponse | ResolveResponse | RegionsResponse
}

// ParseResponse reads a director's answer as strictly as the apps do.
func ParseResponse[T Response](data []byte) (T, error) { return decodeBody[T](data, strict) }
