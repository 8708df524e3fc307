package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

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

// readBody refuses a key that Body lacks, unlike the routes of hosts and devices:
// here a mistyped one would make a change that nobody asked for.
func readBody[Body any](c echo.Context, into *Body) error {
	var text json.RawMessage
	err := edge.ReadJSON(c, &text)
	if refusal, ok := errors.AsType[edge.Error](err); ok && refusal.Status == http.StatusBadRequest {
		return invalid("request: %v", refusal.Cause)
	} else if err != nil {
		return err
	}
	var given map[string]json.RawMessage
	err = cmp.Or(json.Unmarshal(text, &given), json.Unmarshal(text, into))
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		key := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]
		return invalid("%s: must be of type %s", key, mismatch.Type.Kind())
	} else if err != nil {
		return invalid("request: %v", err)
	}
	known := keysOf[Body]()
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(known, key) {
			return invalid("key %q: use %s", key, strings.Join(known, ", "))
		}
	}
	return nil
}

func keysOf[Body any]() (keys []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Body]()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}
