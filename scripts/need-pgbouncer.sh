#!/bin/sh
# Succeeds once PgBouncer is on this machine. If it is missing it says so, and
# installs it with the machine's package manager.
#
#   RELAY_NO_INSTALL=1   print the install command instead of running it
set -eu
cd "$(dirname "$0")/.."

has() { command -v "$1" >/dev/null; }

if has pgbouncer || [ -x /usr/sbin/pgbouncer ]; then
	exit
fi

as_root=
[ "$(id -u)" -eq 0 ] || as_root="sudo "
if has apt-get; then
	install="${as_root}apt-get update -qq; ${as_root}env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends pgbouncer"
else
	echo "Case F7 needs PgBouncer. Install it and put it on PATH, or leave F7 out with CASES." >&2
	exit 1
fi

if [ -n "${RELAY_NO_INSTALL:-}" ] || { [ -n "$as_root" ] && ! has sudo; }; then
	echo "Case F7 needs PgBouncer. Have an administrator install it, or leave F7 out with CASES:" >&2
	echo "  $install" >&2
	exit 1
fi

echo "Case F7 needs PgBouncer, and this machine has none. Installing it with:"
echo "  $install"
echo "The package may also set up a system-wide service. The test does not use it: it starts a private one."
mkdir -p .tools
log=.tools/install-pgbouncer.log
if ! sh -c "$install" >"$log" 2>&1; then
	tail -n 15 "$log" >&2
	echo "The install failed; $log has all of its output. Install PgBouncer by hand, then run this again." >&2
	exit 1
fi
