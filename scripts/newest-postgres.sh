#!/bin/sh
# Prints the folder of the newest PostgreSQL on conda-forge, installing it first.
# Delete that folder to look for a newer one.
set -eu
cd "$(dirname "$0")/.."

prefix="$PWD/.tools/postgres-newest"
if [ "$(id -u)" -eq 0 ]; then
	# The server will run as another user, who may be unable to enter this checkout.
	prefix=/opt/relay-postgres-newest
fi

if [ ! -x "$prefix/bin/initdb" ]; then
	if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
		echo "The newest PostgreSQL is installed with micromamba, mamba or conda, and none is on PATH." >&2
		exit 1
	fi
	echo "Installing the newest PostgreSQL from conda-forge into $prefix." >&2
	"$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge postgresql >&2
fi
"$prefix/bin/postgres" --version >&2
echo "$prefix/bin"
