#!/usr/bin/env bash
# Runs SHELLCHECK on the script in the cluster template, and checks that its two copies are the same.
# Usage: check-template.sh SHELLCHECK
set -euo pipefail

# Copy number $1, as clusterctl leaves it when no variable is set.
script() {
  awk -v wanted="$1" '
    /^ *#!\/bin\/sh$/ && ++seen == wanted { indent = index($0, "#") }
    indent && /^---$/ { exit }
    indent { print substr($0, indent) }
  ' "$(dirname "$0")/../manifests/templates/cluster-template.yaml" | sed -E 's/[$][{][A-Z_]+:=([^}]*)[}]/\1/'
}

diff <(script 1) <(script 2)
script 1 | "$1" -
