package main

import (
	"testing"

	"example.com/relay/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
