package edge

import (
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/labstack/echo/v4"

	"example.com/relay/internal/telemetry"
	"example.com/relay/internal/wire"
)

// MountProbes adds /health, which checks nothing, and /ready, which asks
// ready. Anyone can call them, so ready must answer from memory.
func MountProbes(e *echo.Echo, ready func() bool) {
	methods := []string{http.MethodGet, http.MethodHead}
	e.Match(methods, wire.PathHealth, func(c echo.Context) error {
		return c.JSONBlob(http.StatusOK, []byte(`{"ok":true,"connectionCapacityProtocol":2}`))
	})
	e.Match(methods, wire.PathReady, func(c echo.Context) error {
		if !ready() {
			return Error{Status: http.StatusServiceUnavailable, Code: wire.CodeDependencyUnavailable, RetryAfter: time.Second}
		}
		return c.JSONBlob(http.StatusOK, []byte(`{"ok":true}`))
	})
}

// PrivateHandler serves /metrics and /debug/pprof/ with no authentication. It
// belongs on a listener that only operators can reach.
func PrivateHandler(metrics *telemetry.Metrics) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics.Handler())
	// pprof's cmdline is left out, since flags can hold secrets.
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	return mux
}
