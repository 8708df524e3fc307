package admin

import (
	"net/http"
	"time"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"

	"example.com/relay/assignment"
)

// Move is one entry of GET /v1/admin/moves.
type Move struct {
	ID           uuid.UUID            `json:"id"`
	UserID       string               `json:"userId"`
	RelayHostID  string               `json:"relayHostId"`
	Kind         assignment.Kind      `json:"kind"`
	State        assignment.MoveState `json:"state"`
	SourceCellID assignment.CellID    `json:"sourceCellId"`
	TargetCellID assignment.CellID    `json:"targetCellId,omitempty"`
	EnteredAt    time.Time            `json:"enteredAt"`
	Tries        int                  `json:"tries"`
	Cause        string               `json:"cause,omitempty"`
}

// MoveRequest is the body of POST /v1/admin/moves. With no target the host goes
// to any other cell, in its region if possible.
type MoveRequest struct {
	UserID       string            `json:"userId"`
	RelayHostID  string            `json:"relayHostId"`
	TargetCellID assignment.CellID `json:"targetCellId,omitempty"`
	GraceMs      *Millis           `json:"graceMs"`
}

// MoveQueued answers a MoveRequest.
type MoveQueued struct {
	ID uuid.UUID `json:"id"`
}

func (a *API) moves(c echo.Context) error {
	limit, err := limitParam(c)
	if err != nil {
		return err
	}
	ended, err := boolParam(c, "ended")
	if err != nil {
		return err
	}
	filter := assignment.MoveFilter{
		Host: hostParams(c), Source: assignment.CellID(c.QueryParam("cellId")), Ended: ended, Limit: limit,
	}
	if (filter.Host.UserID == "") != (filter.Host.HostID == "") {
		return invalid("filter: userId and relayHostId go together")
	}
	moves, err := a.cfg.Store.Moves(c.Request().Context(), filter)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, convert(moves, toMove))
}

func toMove(m assignment.Move) Move {
	return Move{
		ID: m.ID, UserID: m.Host.UserID, RelayHostID: m.Host.HostID, Kind: m.Kind, State: m.State,
		SourceCellID: m.Source, TargetCellID: m.Target, EnteredAt: m.EnteredAt, Tries: m.Tries, Cause: m.Cause,
	}
}

func (a *API) moveHost(c echo.Context) error {
	var body MoveRequest
	if err := readBody(c, &body); err != nil {
		return err
	}
	host := assignment.Host{UserID: body.UserID, HostID: body.RelayHostID}
	if err := host.Validate(); err != nil {
		return invalid("host: %v", err)
	}
	if body.GraceMs == nil {
		return invalid("move: graceMs is required")
	}
	id, err := a.cfg.Store.MoveHost(c.Request().Context(), host, body.TargetCellID, body.GraceMs.Duration())
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, MoveQueued{ID: id})
}
