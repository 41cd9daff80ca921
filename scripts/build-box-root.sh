#!/usr/bin/env bash
# Makes LINK point at the Debian root that all boxes of the node tests share. It has no Kubernetes in it.
# Usage: build-box-root.sh LINK
set -euo pipefail

suite=bookworm
packages=(
  systemd systemd-sysv dbus libnss-myhostname cloud-init curl jq procps iproute2
  containerd runc containernetworking-plugins iptables conntrack catatonit
)

# Outside the checkout, so that `git clean` and a second checkout do not cost another download.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/hostgate
root=$cache/box-$(echo "$suite ${packages[*]}" | sha256sum | cut -c 1-12)
mkdir -p "$cache" "$(dirname "$1")"

exec 9>"$cache/lock"
flock 9
if [[ ! -d $root ]]; then
  echo "Installing Debian $suite into $root" >&2
  rm -rf "$root.partial"
  # In namespaces of its own, so that no mount or process outlives an interrupted run.
  unshare --mount --pid --fork --kill-child --mount-proc \
    mmdebstrap --quiet --variant=minbase --format=directory --include="${packages[*]}" "$suite" "$root.partial"
  mv "$root.partial" "$root"
fi
ln -sfn "$root" "$1"
