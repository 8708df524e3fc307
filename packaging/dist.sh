#!/bin/sh
# Builds release files: an archive for each target, a .deb for each Linux one,
# and SHA256SUMS. VERSION overrides the version that Go derives from git.
#
#   packaging/dist.sh OUT_DIR [OS/ARCH...]
set -eu
umask 022
mkdir -p "${1:?usage: packaging/dist.sh OUT_DIR [OS/ARCH...]}"
out=$(cd "$1" && pwd)
shift
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

has() { command -v "$1" >/dev/null; }
fail() {
	echo "$*" >&2
	exit 1
}

case "$*" in *windows/*) has zip || fail "The Windows archive needs zip: install it." ;; esac

build() { # OS ARCH FILE
	CGO_ENABLED=0 GOOS=$1 GOARCH=$2 go build -trimpath -buildvcs=auto \
		-ldflags "-s -w -X main.stampedVersion=${VERSION:-}" -o "$3" ./cmd/relay
}

check_version() {
	echo "$1" | grep -Eqx 'v?[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?' ||
		fail "The version is \"$1\". Build in a git clone, or give one such as VERSION=v1.2.3."
}

# This machine's own build tells the version and writes the completion scripts.
[ -z "${VERSION:-}" ] || check_version "$VERSION"
build "$(go env GOHOSTOS)" "$(go env GOHOSTARCH)" "$work/relay"
version=$(RELAY_JSON=false "$work/relay" version | cut -d ' ' -f 2)
check_version "$version"
version=${version#v}

deb() { # ARCH BINARY
	root=$work/deb-$1
	doc=$root/usr/share/doc/relay
	install -D -m 755 "$2" "$root/usr/bin/relay"
	install -D -m 644 packaging/relay.service "$root/lib/systemd/system/relay.service"
	install -D -m 600 packaging/relay.env "$root/etc/relay/relay.env"
	install -D -m 644 packaging/deb/lintian-overrides "$root/usr/share/lintian/overrides/relay"
	install -D -m 644 LICENSE "$doc/copyright"
	install -m 644 docs/*.md "$doc"
	install -D -m 644 -t "$doc/examples" packaging/nginx.conf packaging/Caddyfile
	for place in bash-completion/completions/relay zsh/vendor-completions/_relay fish/vendor_completions.d/relay.fish; do
		"$work/relay" completion "${place%%[-/]*}" >"$work/completion"
		install -D -m 644 "$work/completion" "$root/usr/share/$place"
	done

	# Debian sorts ~ before a release, as semantic versions do with -.
	deb_version=$(echo "$version" | tr - '~')
	printf 'relay (%s) unstable; urgency=medium\n\n  * The git history lists the changes.\n\n -- %s  %s\n' "$deb_version" \
		"$(sed -n 's/^Maintainer: //p' packaging/deb/control)" "$(date -R)" | gzip -9n >"$doc/changelog.gz"
	size=$(du -sk "$root" | cut -f 1)
	install -D -m 755 -t "$root/DEBIAN" packaging/deb/postinst packaging/deb/prerm packaging/deb/postrm
	install -m 644 packaging/deb/conffiles "$root/DEBIAN"
	sed "s/@VERSION@/$deb_version/; s/@ARCH@/$1/; s/@SIZE@/$size/" packaging/deb/control >"$root/DEBIAN/control"
	(cd "$root" && find lib usr -type f -exec md5sum {} + >DEBIAN/md5sums)
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$work/out/relay_${version}_$1.deb" >/dev/null
}

mkdir "$work/out"
for target; do
	os=${target%/*} arch=${target#*/}
	name=relay_${version}_${os}_$arch
	echo "Building $name"
	mkdir "$work/$name"
	cp LICENSE "$work/$name"
	if [ "$os" = windows ]; then
		build "$os" "$arch" "$work/$name/relay.exe"
		(cd "$work" && zip -qr "out/$name.zip" "$name")
		continue
	fi
	build "$os" "$arch" "$work/$name/relay"
	tar -C "$work" --owner=0 --group=0 --numeric-owner -czf "$work/out/$name.tar.gz" "$name"
	if [ "$os" = linux ] && [ "$(uname)" = Linux ] && has dpkg-deb; then
		deb "$arch" "$work/$name/relay"
	elif [ "$os" = linux ]; then
		echo "No .deb for $arch: that needs Linux and dpkg-deb."
	fi
done

sum="shasum -a 256"
! has sha256sum || sum=sha256sum
(cd "$work/out" && $sum relay_* >SHA256SUMS)
# An earlier build's files would not be in the checksums.
rm -f "$out"/relay_*.deb "$out"/relay_*.tar.gz "$out"/relay_*.zip
mv "$work"/out/* "$out"
ls "$out"
