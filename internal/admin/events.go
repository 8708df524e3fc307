package admin

import (
	"math"
	"net/http"

	"github.com/labstack/echo/v4"

	"example.com/relay/internal/feed"
)

// events returns the page that follows the position in "after". Without one it
// returns only the position of the feed's end.
func (a *API) events(c echo.Context) error {
	after, err := intParam(c, "after", -1, 0, math.MaxInt64/2)
	if err != nil {
		return err
	}
	page := feed.Page{Events: []feed.Event{}}
	if after < 0 {
		page.Next, err = feed.Head(c.Request().Context(), a.cfg.DB, a.cfg.Feed)
	} else {
		page, err = feed.Read(c.Request().Context(), a.cfg.DB, a.cfg.Feed, after)
	}
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, page)
}
