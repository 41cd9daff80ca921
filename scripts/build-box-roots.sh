#!/usr/bin/env bash
# Makes links in FOLDER to the Debian roots that the boxes of the node tests share. None has Kubernetes in it.
#   prepared          Debian 12 with containerd and cloud-init
#   bookworm, trixie  Debian 12 and 13 as they are installed. Beside each, NAME-packages is an apt repository for it.
# Usage: build-box-roots.sh FOLDER
set -euo pipefail

links=$1
# Outside the checkout, so that `git clean` and a second checkout do not cost another download.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/hostgate
mkdir -p "$cache" "$links"
exec 9>"$cache/lock"
flock 9

# build NAME SUITE INSTALLED OFFERED
build() {
  local folder
  folder=$cache/$1-$(echo "$*" | sha256sum | cut -c 1-12)
  if [[ ! -d $folder ]]; then
    echo "Installing Debian $2 into $folder" >&2
    rm -rf "$folder.partial"
    mkdir -p "$folder.partial/packages/partial"
    local download="APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG apt-get install --quiet --yes --download-only \
      -o Dir::Cache::Archives='$folder.partial/packages' $4"
    # In namespaces of its own, so that no mount or process outlives an interrupted run.
    unshare --mount --pid --fork --kill-child --mount-proc \
      mmdebstrap --quiet --variant=minbase --format=directory --include="$3" --customize-hook="$download" \
      "$2" "$folder.partial/root"
    (cd "$folder.partial/packages" && apt-ftparchive packages . >Packages)
    mv "$folder.partial" "$folder"
  fi
  ln -sfn "$folder/root" "$links/$1"
  ln -sfn "$folder/packages" "$links/$1-packages"
}

systemd='systemd systemd-sysv dbus'
runtime='containerd runc containernetworking-plugins iptables conntrack'
offered="$runtime ca-certificates curl wget nftables kmod systemd-timesyncd"

build prepared bookworm "$systemd $runtime libnss-myhostname cloud-init curl jq procps iproute2 catatonit busybox-static" ''
build bookworm bookworm "$systemd ifupdown isc-dhcp-client" "$offered"
build trixie trixie "$systemd ifupdown dhcpcd-base" "$offered cloud-init sudo"
