#!/usr/bin/env bash
# Writes a local provider repository for clusterctl into FOLDER, and FOLDER/clusterctl.yaml, which names it.
# Usage: build-clusterctl-repository.sh FOLDER KUSTOMIZE
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/..")
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$checkout/Cargo.toml")
mkdir -p "$1"
release=$(realpath "$1")/infrastructure-hostgate/v$version
mkdir -p "$release"

overlay=$(mktemp -d)
trap 'rm -rf "$overlay"' EXIT
cp -R "$checkout/manifests" "$overlay"
cat >"$overlay/kustomization.yaml" <<END
resources: [manifests]
components: [manifests/components/secure-access, manifests/components/provider, manifests/components/clusterctl]
END
"$2" build "$overlay" >"$release/infrastructure-components.yaml"
cp "$checkout"/manifests/templates/*.yaml "$release"

cat >"$1/clusterctl.yaml" <<END
providers:
  - name: hostgate
    type: InfrastructureProvider
    url: "$release/infrastructure-components.yaml"
END
