#!/bin/sh
# Succeeds once the programs that the acceptance tests drive are on this machine.
# If some are missing it says so, and installs them with apt.
#
#   RELAY_NO_INSTALL=1   print the install command instead of running it
set -eu
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin

has() { command -v "$1" >/dev/null; }

has apt-get || {
	echo "The acceptance tests build and unpack a .deb, so they need Debian or Ubuntu." >&2
	exit 1
}
missing=
for program in caddy curl fish git nginx zsh; do
	has $program || missing="$missing $program"
done
[ -n "$missing" ] || exit 0

as_root=
[ "$(id -u)" -eq 0 ] || as_root="sudo "
install="${as_root}apt-get update -qq; ${as_root}env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends$missing"
if [ -n "${RELAY_NO_INSTALL:-}" ] || { [ -n "$as_root" ] && ! has sudo; }; then
	echo "The acceptance tests need$missing. Have an administrator install them, then run this again:" >&2
	echo "  $install" >&2
	exit 1
fi

echo "The acceptance tests need$missing. Installing them with:"
echo "  $install"
echo "The nginx and caddy packages may also start system-wide servers. The tests do not use those."
mkdir -p .tools
log=.tools/install-acceptance.log
if ! sh -c "$install" >"$log" 2>&1; then
	tail -n 15 "$log" >&2
	echo "The install failed; $log has all of its output. Install them by hand, then run this again." >&2
	exit 1
fi
