package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/labstack/echo/v4"

	"example.com/relay/assignment"
	"example.com/relay/internal/edge"
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w %s", assignment.ErrInvalid, fmt.Sprintf(format, args...))
}

// intParam reads a query parameter from least to most.
func intParam(c echo.Context, name string, absent, least, most int64) (int64, error) {
	text := c.QueryParam(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, invalid("%s: must be a whole number from %d to %d", name, least, most)
	}
	return n, nil
}

func limitParam(c echo.Context) (int, error) {
	limit, err := intParam(c, "limit", defaultListLimit, 1, maxListLimit)
	return int(limit), err
}

// boolParam reads a query parameter that is false when absent.
func boolParam(c echo.Context, name string) (bool, error) {
	set, err := strconv.ParseBool(cmp.Or(c.QueryParam(name), "false"))
	if err != nil {
		return false, invalid("%s: must be true or false", name)
	}
	return set, nil
}

// readBody tells the operator what is wrong with a body, as the edge would not.
func readBody[Body any](c echo.Context, into *Body) error {
	err := edge.ReadStrictJSON(c, into)
	if refusal, ok := errors.AsType[edge.Error](err); ok && refusal.Status == http.StatusBadRequest {
		return invalid("request: %v", refusal.Cause)
	}
	return err
}
