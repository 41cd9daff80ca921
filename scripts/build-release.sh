#!/usr/bin/env bash
# Writes all that a release holds into DIST/release, from the binaries in DIST. TOOLS has helm and kustomize.
# Usage: build-release.sh DIST TOOLS
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/..")
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$checkout/Cargo.toml")
work=$(mktemp -d "$1/release.XXXXXX")
trap 'rm -rf "$work"' EXIT

# One flat folder, which is also what clusterctl takes for a release of a provider.
# shellcheck disable=SC2016 # The variable is clusterctl's.
"$checkout/scripts/build-clusterctl-repository.sh" "$work" "$2/kustomize" '${HOSTGATE_GATEWAY_URL}'
files=$work/infrastructure-hostgate/v$version
cp "$1"/hostgate-linux-{amd64,arm64} "$checkout/LICENSE" "$files"
"${PYTHON:-python3}" "$checkout/scripts/build-image.py" "$1" "$version" "$files/hostgate-image.tar"
"$2/helm" package "$checkout/manifests/chart" --destination "$files" >/dev/null
tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner --file "$files/hostgate-manifests.tar.gz" \
  --transform 's,^,hostgate/,' --directory "$checkout" manifests
(cd "$files" && sha256sum -- *) >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" "$files"

rm -rf "$1/release"
mv "$files" "$1/release"
