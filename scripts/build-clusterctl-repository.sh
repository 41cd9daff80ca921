#!/usr/bin/env bash
# Writes a local provider repository for clusterctl into FOLDER, and FOLDER/clusterctl.yaml, which names it.
# With a GATEWAY_URL, hosts connect only through the gateway, and shops can upgrade in place.
# Usage: build-clusterctl-repository.sh FOLDER KUSTOMIZE [GATEWAY_URL]
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/..")
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$checkout/Cargo.toml")
mkdir -p "$1"
release=$(realpath "$1")/infrastructure-hostgate/v$version
mkdir -p "$release"

overlay=$(mktemp -d)
trap 'rm -rf "$overlay"' EXIT
cp -R "$checkout/manifests" "$overlay"
components=(secure-access provider)
url=${3:-}
if [[ -n $url ]]; then
  # shellcheck disable=SC2016 # These variables are clusterctl's.
  if [[ $url == '${HOSTGATE_GATEWAY_URL}' ]]; then
    port='${HOSTGATE_GATEWAY_PORT:=443}'
  elif [[ $url =~ ^https://([a-zA-Z0-9.-]+|\[[0-9a-fA-F:]+\])(:([0-9]+))?/?$ ]]; then
    port=${BASH_REMATCH[3]:-443}
  else
    echo 'GATEWAY_URL must be https://HOST:PORT, with no path' >&2
    exit 2
  fi
  components+=(in-place-upgrades gateway gateway-only gateway-only-provider)
  cat >"$overlay/kustomization.yaml" <<END
patches:
  - target: {kind: Deployment, name: hostgate}
    patch: '- {op: add, path: /spec/template/spec/containers/0/args/-, value: "--gateway-url=${url%/}"}'
  - target: {kind: Service, name: hostgate-gateway}
    patch: |-
      - op: replace
        path: /spec/ports/0/port
        value: $port
END
fi
{
  printf 'resources: [manifests]\ncomponents:\n'
  printf '  - manifests/components/%s\n' "${components[@]}" clusterctl
} >>"$overlay/kustomization.yaml"
"$2" build "$overlay" >"$release/infrastructure-components.yaml"
cp "$checkout"/manifests/templates/*.yaml "$release"

cat >"$1/clusterctl.yaml" <<END
providers:
  - name: hostgate
    type: InfrastructureProvider
    url: "$release/infrastructure-components.yaml"
END
