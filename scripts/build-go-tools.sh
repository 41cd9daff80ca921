#!/usr/bin/env bash
# Builds the programs that tests/tools/go.mod pins into FOLDER, with Cluster API's manifests, unless they are there.
# Usage: build-go-tools.sh FOLDER KUSTOMIZE
set -euo pipefail

mkdir -p "$1"
folder=$(realpath "$1")
kustomize=$(realpath "$2")
recipe=$(realpath "$0")
cd "$(dirname "$recipe")/../tests/tools"

exec 9>"$folder/lock"
flock 9
wanted=$(cat "$recipe" go.mod go.sum | sha256sum)
if [[ -f $folder/installed.txt && $(<"$folder/installed.txt") == "$wanted" ]]; then
  exit
fi
echo "Building Cluster API and etcd into $folder. The first time takes ten minutes or more." >&2
rm -f "$folder/installed.txt"

# Static, so that etcd runs in an image of one file. Debug data would only slow the build.
build() {
  CGO_ENABLED=0 go build -trimpath -buildvcs=false -gcflags=all=-dwarf=false -ldflags='-s -w' -o "$folder/$1" "$2"
}

manager() {
  build "$1" "sigs.k8s.io/cluster-api/$2"
  "$kustomize" build "$(go list -m -f '{{.Dir}}' sigs.k8s.io/cluster-api)/$2/config/default" >"$folder/$1.yaml"
}

manager capi-core core
manager capi-bootstrap bootstrap/kubeadm
manager capi-control-plane controlplane/kubeadm
build clusterctl sigs.k8s.io/cluster-api/cmd/clusterctl
build etcd go.etcd.io/etcd/server/v3
echo "$wanted" >"$folder/installed.txt"
