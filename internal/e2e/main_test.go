// Package e2e tests directors, cells and clients together, on real sockets and a
// real database.
package e2e

import (
	"testing"

	"example.com/relay/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
