#!/bin/sh
# Succeeds once Chromium or Chrome is on this machine. If both are missing it
# says so, and installs Chromium with the machine's package manager.
#
#   RELAY_CHROMIUM=PATH   use this program, and never install
#   RELAY_NO_INSTALL=1    print the install command instead of running it
set -eu
cd "$(dirname "$0")/.."

has() { command -v "$1" >/dev/null; }

if [ -n "${RELAY_CHROMIUM:-}" ] || has chromium || has chromium-browser || has google-chrome ||
	[ -x "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome" ]; then
	exit
fi

as_root=
[ "$(id -u)" -eq 0 ] || as_root="sudo "
if has apt-get; then
	install="${as_root}apt-get update -qq; ${as_root}env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium fonts-dejavu-core"
elif has dnf; then
	install="${as_root}dnf install -y chromium"
elif has apk; then
	install="${as_root}apk add chromium"
elif has pacman; then
	install="${as_root}pacman -S --needed --noconfirm chromium"
else
	echo "The browser tests need Chromium or Chrome. Install one, then put it on PATH or name it in RELAY_CHROMIUM." >&2
	exit 1
fi

if [ -n "${RELAY_NO_INSTALL:-}" ] || { [ -n "$as_root" ] && ! has sudo; }; then
	echo "The browser tests need Chromium. Have an administrator install it, then run this again:" >&2
	echo "  $install" >&2
	exit 1
fi

echo "The browser tests need Chromium, and this machine has none. Installing it with:"
echo "  $install"
mkdir -p .tools
log=.tools/install-chromium.log
if ! sh -c "$install" >"$log" 2>&1; then
	tail -n 15 "$log" >&2
	echo "The install failed; $log has all of its output. Install Chromium by hand, then run this again." >&2
	exit 1
fi
