package admin

import (
	"github.com/labstack/echo/v4"

	"example.com/relay/assignment"
)

// Admission is the body of POST /v1/admin/cells/{id}/admission.
type Admission struct {
	State assignment.State `json:"state"`
	// Generation is the admission generation that the caller has seen.
	Generation int64 `json:"generation"`
}

// Drain is the body of POST /v1/admin/cells/{id}/drain.
type Drain struct {
	PaceMs  *Millis `json:"paceMs"`
	GraceMs *Millis `json:"graceMs"`
	// Generation is the admission generation that the caller has seen.
	Generation int64 `json:"generation"`
}

// CellHold is the body of POST /v1/admin/cells/{id}/hold.
type CellHold struct {
	Held *bool `json:"held"`
}

// CellSettings is the body of POST /v1/admin/cells/{id}/settings. What is left
// out stays as it is.
type CellSettings struct {
	Capacity *int  `json:"capacity,omitempty"`
	Enabled  *bool `json:"enabled,omitempty"`
}

// cellChange reads the cell and the body of a request, and applies change.
func cellChange[Body any](c echo.Context, change func(assignment.CellID, Body) error) error {
	var body Body
	if err := readBody(c, &body); err != nil {
		return err
	}
	return done(c, change(assignment.CellID(c.Param("id")), body))
}

func (a *API) admitCell(c echo.Context) error {
	return cellChange(c, func(cell assignment.CellID, body Admission) error {
		return a.cfg.Store.SetAdmission(c.Request().Context(), cell, body.State, body.Generation)
	})
}

func (a *API) drainCell(c echo.Context) error {
	return cellChange(c, func(cell assignment.CellID, body Drain) error {
		// A mistyped key must not become a drain with no pace or no grace.
		if body.PaceMs == nil || body.GraceMs == nil || body.Generation < 1 {
			return invalid("drain: paceMs, graceMs and generation are required")
		}
		return a.cfg.Store.DrainCell(c.Request().Context(), assignment.Drain{
			Cell: cell, Pace: body.PaceMs.Duration(), Grace: body.GraceMs.Duration(), Generation: body.Generation,
		})
	})
}

func (a *API) holdCell(c echo.Context) error {
	return cellChange(c, func(cell assignment.CellID, body CellHold) error {
		if body.Held == nil {
			return invalid("hold: held is required")
		}
		return a.cfg.Store.HoldCell(c.Request().Context(), cell, *body.Held)
	})
}

func (a *API) changeCell(c echo.Context) error {
	return cellChange(c, func(cell assignment.CellID, body CellSettings) error {
		if body == (CellSettings{}) {
			return invalid("settings: give capacity or enabled")
		}
		return a.cfg.Store.ChangeCell(c.Request().Context(), cell, assignment.CellChange(body))
	})
}

func (a *API) removeCell(c echo.Context) error {
	return done(c, a.cfg.Store.RemoveCell(c.Request().Context(), assignment.CellID(c.Param("id"))))
}
