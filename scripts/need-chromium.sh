#!/bin/sh
# Succeeds once Chromium or Chrome is on this machine. If both are missing it
# says so, and installs Chromium with the machine's package manager.
#
#   RELAY_CHROMIUM=PATH   use this program, and never install
#   RELAY_NO_INSTALL=1    print the install command instead of running it
set -eu
cd "$(dirname "$0")/.."

. scripts/install.sh

if [ -n "${RELAY_CHROMIUM:-}" ] || has chromium || has chromium-browser || has google-chrome ||
	[ -x "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome" ]; then
	exit
fi

install_packages "The browser tests need Chromium" "" "chromium fonts-dejavu-core" chromium chromium chromium
