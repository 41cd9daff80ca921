#!/usr/bin/env bash
# Checks that the node tests can run on this machine, and installs the Debian packages that they lack.
set -euo pipefail

if ((EUID != 0)); then
  echo "The node tests, their demo and their benchmark need root, to make namespaces, mounts and cgroups." >&2
  exit 1
fi

missing=()
for pair in ip=iproute2 mmdebstrap=mmdebstrap runc=runc sysctl=procps swtpm=swtpm \
  tpm2=tpm2-tools apt-ftparchive=apt-utils dnsmasq=dnsmasq-base nft=nftables tinyproxy=tinyproxy-bin \
  microsocks=microsocks curl=curl qemu-aarch64-static=qemu-user-static; do
  command -v "${pair%=*}" >/dev/null || missing+=("${pair#*=}")
done
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Install what Debian calls ${missing[*]}, and run this again." >&2
  exit 1
fi
export DEBIAN_FRONTEND=noninteractive
apt-get -qq -o Acquire::Retries=3 update
apt-get -qq -o Acquire::Retries=3 install --yes --no-install-recommends "${missing[@]}"
