GOLANGCI_VERSION := v2.15.0
GOLANGCI := .tools/golangci-lint-$(GOLANGCI_VERSION)

PKG ?= ./...
# bench/ is a module of its own, which ./... leaves out.
ALL_PKGS := $(filter ./...,$(PKG))
FUZZTIME ?= 10s
TAGS := $(if $(DOCKER),-tags docker)
# One PostgreSQL server for the tests of all packages.
WITH_PG_AS_SHIPPED := go run $(TAGS) ./internal/testkit/pgtest/withpg
# The profile in cmd/relay would have every package compiled a second time.
WITH_PG := GOFLAGS="$$(go env GOFLAGS) -pgo=off" $(WITH_PG_AS_SHIPPED)

# Go's own installer puts it here and leaves PATH to the user.
export PATH := $(PATH):/usr/local/go/bin
SHELL := /usr/bin/env sh

.DEFAULT_GOAL := help
.PHONY: help demo dev build test test-postgres test-containers faults schema-dump browser acceptance dist deb race race-shared fuzz bench bench-fleet lint fmt generate infra-check clean need-go need-postgres

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: need-postgres build ## Start a local fleet, move a host from Asia to the US, land one in Europe, and stop
	@bin/relay dev --demo --db-delay asia-east2=150ms

dev: need-postgres build ## Run a local fleet in .relay-dev until interrupted
	@bin/relay dev --dir .relay-dev

build: need-go ## Build bin/relay
	go build -o bin/relay ./cmd/relay

dist: need-go ## Build archives for Linux, macOS and Windows, .debs and checksums into dist/ (VERSION=v1.2.3 to stamp)
	VERSION="$(VERSION)" packaging/dist.sh dist $(TARGETS)

deb: ## Build only this machine's archive and .deb
	@$(MAKE) --no-print-directory dist TARGETS="linux/$$(go env GOARCH)"

# Tests wait on timers and sockets, so one more than the cores keeps those busy, and the slowest start first.
AT_ONCE := $$(($$(getconf _NPROCESSORS_ONLN) + 1))
SLOWEST := ./test/... ./cmd/...
test: need-postgres ## Run the tests on a real PostgreSQL (PKG=./rehome for one package, DOCKER=1 for a container)
	$(WITH_PG) go test -count=1 -p $(AT_ONCE) -parallel $(AT_ONCE) $(TESTFLAGS) $(if $(ALL_PKGS),$(SLOWEST)) $(PKG)
	$(if $(ALL_PKGS),$(WITH_PG) go -C bench test $(TESTFLAGS) ./...)

STORES := ./assignment ./rehome ./census ./internal/pg ./internal/credential ./internal/feed ./internal/signin ./test/faults
test-postgres: need-postgres ## Run the stores' tests on this machine's PostgreSQL, then on conda-forge's newest
	$(WITH_PG) go test -count=1 $(TESTFLAGS) $(STORES)
	newest=$$(scripts/newest-postgres.sh) && RELAY_TEST_DATABASE_URL= RELAY_POSTGRES_BIN=$$newest \
		go run ./internal/testkit/pgtest/withpg go test -count=1 $(TESTFLAGS) $(STORES)

test-containers: need-postgres ## Run the image, the Compose file and the stores' tests in containers (STAND_INS=1 if nothing can be pulled)
	@scripts/with-containers.sh go test -pgo=off -tags acceptance,containers -count=1 -timeout 20m -run Container $(TESTFLAGS) ./test/acceptance
	@RELAY_TEST_DATABASE_URL= scripts/with-containers.sh $(MAKE) --no-print-directory test DOCKER=1 PKG="$(filter-out ./test/faults,$(STORES))"

faults: need-postgres ## Run the failure cases at full size and the chaos run, in about 40 minutes (CASES=F6,chaos SEED=7)
	@case "$(CASES)" in ""|*[Ff]7*|*[Ff]29*) scripts/need-pgbouncer.sh ;; esac
	@$(WITH_PG_AS_SHIPPED) go run ./test/faults/run -cases "$(CASES)" \
		$(if $(SEED),-seed $(SEED)) $(if $(HOSTS),-hosts $(HOSTS)) $(if $(LENGTH),-length $(LENGTH))

schema-dump: need-postgres ## Keep a dump of the current schema with data, for later releases to migrate
	go test -count=1 -run TestDumpsOfEarlierSchemas ./test/faults -schema.write

browser: need-postgres ## Run the tests that drive Chromium, installing it and an OIDC provider if they are missing
	@scripts/need-chromium.sh
	@scripts/need-oidc-provider.sh
	$(WITH_PG) go test -tags browser -run Browser $(TESTFLAGS) $(PKG)

acceptance: need-postgres ## Test the tunnel, the packages, the proxies and completion as a user meets them (Debian or Ubuntu)
	@scripts/need-acceptance.sh
	go test -count=1 -pgo=cmd/relay/default.pgo ./internal/splice -run AllocatesNothing -splice.pgo
	$(WITH_PG_AS_SHIPPED) go test -tags acceptance -count=1 -timeout 20m $(TESTFLAGS) ./test/acceptance

race: need-postgres ## Run the tests under the race detector
	$(WITH_PG) go test -race -count=1 -timeout 20m $(TESTFLAGS) $(PKG)

# Where goroutines share memory.
SHARING := ./client ./holdsamples $(addprefix ./internal/,cell director edge feed pg session splice sys/loop telemetry token)
# Directors, cells and their stores in one process.
WHOLE_FLEETS := HostIsPlacedSplicedAndRehomed|Fence|RollingDrain
race-shared: need-postgres ## Run the race detector on the packages that share state, as CI does
	$(WITH_PG) go test -race -count=1 $(TESTFLAGS) $(SHARING)
	$(WITH_PG) go test -race -count=1 $(TESTFLAGS) -run '$(WHOLE_FLEETS)' ./test/e2e

fuzz: need-postgres ## Run every fuzz target for FUZZTIME (10s)
	$(WITH_PG) scripts/fuzz.sh $(FUZZTIME) $(PKG)

bench: need-postgres build ## Measure against peers and targets, in about 12 minutes (BENCHFLAGS=--help)
	@scripts/need-bench.sh
	@.tools/bench/bench $(BENCHFLAGS)

bench-fleet: need-postgres build ## Measure waves beside the last release, the move queue and a rolling restart, in about 25 minutes (BENCHFLAGS=--help)
	@go -C bench build -o ../.tools/bench/ ./fleet ./fleet/placer
	@.tools/bench/fleet $(BENCHFLAGS)
	$(if $(BENCHFLAGS),,go test -run '^$$' -bench 'MovesBehindABacklog|ClaimCost' -benchtime 31x ./assignment)
	$(if $(BENCHFLAGS),,go test -run '^$$' -bench RollingRestart -benchtime 1x ./test/e2e)

lint: $(GOLANGCI) ## Check formatting, go vet and golangci-lint
	$(GOLANGCI) run $(PKG)
	$(if $(ALL_PKGS),cd bench && ../$(GOLANGCI) run ./...)

fmt: $(GOLANGCI) ## Format the code
	$(GOLANGCI) fmt
	cd bench && ../$(GOLANGCI) fmt

generate: need-postgres ## Rewrite generated files: two docs pages, schema.sql, the metric map, the dashboard, the list of promises, the profile
	go run ./internal/telemetry/generate
	go run ./census/generate
	go test -pgo=off -run WhatWasPromised ./cmd/relay -surface.add
	go -C bench run ./pgo ../cmd/relay/default.pgo

infra-check: need-postgres ## Check the Terraform, the Helm chart, the Prometheus rules and the dashboard
	infra/check.sh

clean: ## Remove built programs and tools
	rm -rf bin dist .tools

$(GOLANGCI): | need-go
	@echo "Building golangci-lint $(GOLANGCI_VERSION) into .tools, once. This takes a few minutes."
	GOBIN="$(CURDIR)/.tools" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv .tools/golangci-lint $@

need-go:
	@scripts/need-go.sh

need-postgres: need-go
	@scripts/need-postgres.sh
