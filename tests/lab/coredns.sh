#!/bin/sh
# Starts CoreDNS without the cache, since this release is too old for the options that kubeadm gives it.
# Usage: coredns.sh -conf COREFILE
set -eu
sed '/cache .*{/,/}/d' "$2" >/dev/shm/Corefile
exec /coredns -conf /dev/shm/Corefile
