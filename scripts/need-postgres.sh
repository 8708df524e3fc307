#!/bin/sh
# Succeeds once PostgreSQL's server programs are on this machine. If they are
# missing it says so, and installs them with the machine's package manager.
#
#   RELAY_POSTGRES_BIN=DIR   use the programs in DIR, and never install
#   RELAY_NO_INSTALL=1       print the install command instead of running it
set -eu
cd "$(dirname "$0")/.."

go build -o .tools/findpg ./internal/localpg/findpg

if [ -n "${RELAY_POSTGRES_BIN:-}" ]; then
	.tools/findpg "$RELAY_POSTGRES_BIN" >/dev/null
	exit
fi
if .tools/findpg >/dev/null 2>&1; then
	exit
fi

has() { command -v "$1" >/dev/null; }

as_root=
[ "$(id -u)" -eq 0 ] || as_root="sudo "
if has apt-get; then
	# One unreachable source fails the update, yet the install may still work.
	install="${as_root}apt-get update -qq; ${as_root}env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends postgresql"
elif has dnf; then
	install="${as_root}dnf install -y postgresql-server"
elif has apk; then
	install="${as_root}apk add postgresql"
elif has pacman; then
	install="${as_root}pacman -S --needed --noconfirm postgresql"
elif has brew; then
	as_root=
	install="brew install postgresql@17"
else
	echo "Relay needs PostgreSQL's server programs, and found neither them nor apt, dnf, apk, pacman or brew." >&2
	echo "Install them, then put initdb on PATH or name its folder in RELAY_POSTGRES_BIN." >&2
	exit 1
fi

if [ -n "${RELAY_NO_INSTALL:-}" ] || { [ -n "$as_root" ] && ! has sudo; }; then
	echo "Relay needs PostgreSQL's server programs. Have an administrator install them, then run this again:" >&2
	echo "  $install" >&2
	exit 1
fi

echo "Relay needs PostgreSQL's server programs, and this machine has no usable ones. Installing them with:"
echo "  $install"
echo "The package may also set up a system-wide server. Relay does not use it: it starts a private one."
log=.tools/install-postgres.log
if ! sh -c "$install" >"$log" 2>&1; then
	tail -n 15 "$log" >&2
	echo "The install failed; $log has all of its output. Install PostgreSQL by hand, then run this again." >&2
	exit 1
fi
found=$(.tools/findpg)
echo "Installed PostgreSQL in $found."
