package cell

import (
	"errors"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"example.com/relay/assignment"
	"example.com/relay/internal/edge"
)

// serveDeadNotice hears from a director what a cell without the database cannot
// read for itself.
func (c *Cell) serveDeadNotice(ec echo.Context) error {
	var notice struct {
		CellID assignment.CellID `json:"cellId"`
	}
	if err := edge.ReadJSON(ec, &notice); err != nil {
		return err
	}
	switch notice.CellID {
	case "":
		return edge.InvalidRequest(errors.New("cellId: missing"))
	case c.cfg.ID:
	default:
		return edge.Error{Status: http.StatusConflict, Code: "wrong_cell"}
	}
	h := &c.health
	h.mu.Lock()
	wasDead := h.dead
	h.dead, h.noticeAt = true, time.Now()
	c.sessions.SetDead(true)
	h.mu.Unlock()
	c.logDeadMark(wasDead, true)
	return ec.JSON(http.StatusOK, struct {
		V int `json:"v"`
	}{1})
}
