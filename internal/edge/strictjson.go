package edge

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"
)

// ReadStrictJSON is ReadJSON for an operator's request, in which a mistyped key
// would make a change that nobody asked for. It refuses one that Body lacks.
func ReadStrictJSON[Body any](c echo.Context, into *Body) error {
	var text json.RawMessage
	if err := ReadJSON(c, &text); err != nil {
		return err
	}
	var given map[string]json.RawMessage
	if err := json.Unmarshal(text, &given); err != nil {
		return InvalidRequest(err)
	}
	known := keysOf[Body]()
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(known, key) {
			return InvalidRequest(fmt.Errorf("key %q: use %s", key, strings.Join(known, ", ")))
		}
	}
	return decode(text, into)
}

func keysOf[Body any]() (keys []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Body]()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}
