#!/bin/sh
# Usage: fuzz.sh DURATION PACKAGE...
# Runs each fuzz target in turn, since go test takes only one at a time.
set -eu
duration=$1
shift

listing=$(go test -list '^Fuzz' "$@") || { echo "$listing" >&2; exit 1; }
targets=$(echo "$listing" | awk '
	/^Fuzz/ { names[n++] = $1 }
	/^ok/   { for (i = 0; i < n; i++) print $2, names[i]; n = 0 }')
if [ -z "$targets" ]; then
	echo "There is no fuzz target in $*." >&2
	exit 1
fi
echo "$targets" | while read -r package target; do
	echo "== $package $target"
	# By default, shrinking one new input may take a minute, which is more than the whole run.
	go test -run '^$' -fuzz "^$target\$" -fuzztime "$duration" -fuzzminimizetime 20x "$package" </dev/null
done
