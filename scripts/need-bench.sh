#!/bin/sh
# Builds the benchmark and puts its peers in .tools/bench. It says so before it
# installs anything.
#
#   RELAY_NO_INSTALL=1   name the missing system packages instead of installing them
set -eu
cd "$(dirname "$0")/.."
PATH="$PATH:/usr/sbin"
tools=.tools/bench
mkdir -p "$tools/node"

. scripts/install.sh

echo "Building the benchmark and Tailscale's DERP server. The first time, Go downloads their modules."
go -C bench build -o "../$tools/" . ./derpserver

# The rows that need the peers run only on Linux, and say so elsewhere.
[ "$(uname)" = Linux ] || exit 0

missing=
has haproxy || missing="$missing haproxy"
has node || missing="$missing nodejs"
has npm || missing="$missing npm"
has taskset || missing="$missing util-linux"
if [ -n "$missing" ]; then
	install_packages "The benchmark needs$missing" \
		"HAProxy's package may also start a system-wide service. The benchmark does not use it." "$missing"
fi
ln -sf "$(command -v haproxy)" "$tools/haproxy"

cp bench/datapath/node/relay.js bench/datapath/node/package.json "$tools/node/"
if ! cmp -s "$tools/node/package.json" "$tools/node/installed.json"; then
	echo "Installing ws and bufferutil from npm into $tools/node."
	(cd "$tools/node" && npm install --silent --ignore-scripts --no-audit --no-fund && cp package.json installed.json)
fi
echo "Peers: Node $(node --version), $(haproxy -v | sed -n '1s/ version \([^ ]*\).*/ \1/p'), $(go -C bench list -m tailscale.com)"
