#!/bin/sh
# Succeeds if the go command can build this module, and otherwise says what to do.
set -eu
cd "$(dirname "$0")/.."

wanted=$(sed -n 's/^go \([0-9]*\.[0-9]*\).*/\1/p' go.mod)
advice="Install Go $wanted or newer from https://go.dev/dl/ (or: brew install go), then run this again."

if ! command -v go >/dev/null; then
	echo "Relay is built with Go, and there is no go command on PATH." >&2
	echo "$advice" >&2
	exit 1
fi

# Inside the module, Go 1.21 and later fetch a newer toolchain if they may.
found=$(go version | sed -n 's/.* go\([0-9]*\.[0-9]*\).*/\1/p')
if [ -z "$found" ]; then
	echo "Relay needs Go $wanted, which $(command -v go) could not provide." >&2
	echo "$advice" >&2
	exit 1
fi
if [ "${found%.*}" -eq "${wanted%.*}" ] && [ "${found#*.}" -lt "${wanted#*.}" ]; then
	echo "Relay needs Go $wanted, and $(command -v go) is Go $found." >&2
	echo "$advice" >&2
	exit 1
fi
