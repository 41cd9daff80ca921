#!/usr/bin/env bash
# Installs what the Makefile needs and does not install itself, on Debian or Ubuntu with rustup.
# The caller must have .tools/debian/usr/bin on PATH, where promtool may be put.
set -euo pipefail
cd "$(dirname "$0")/.."

have() { command -v "$1" >/dev/null; }

apt_get() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3 "$@"
}

# Unpacked, not installed: before Debian 13 it comes only with the Prometheus server, which would start.
unpack_promtool() {
  local package=prometheus work
  if apt-cache show promtool 2>/dev/null | grep '^Package:' >/dev/null; then
    package=promtool
  fi
  mkdir -p .tools
  work=$(mktemp -d .tools/download.XXXXXX)
  (cd "$work" && apt-get -qq -o Acquire::Retries=3 download "$package")
  dpkg-deb --extract "$work"/*.deb "$work/root"
  rm -rf .tools/debian
  mv "$work/root" .tools/debian
  rm -rf "$work"
}

missing=()
have make || missing+=(make)
have cc || missing+=(gcc libc6-dev)
have curl || missing+=(curl)
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3 python3-venv ca-certificates)

if ((${#missing[@]})) || ! have promtool; then
  apt_get update
fi
if ((${#missing[@]})); then
  apt_get install --yes --no-install-recommends "${missing[@]}"
fi
have promtool || unpack_promtool
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
