#!/usr/bin/env bash
# Runs SHELLCHECK on the script in the cluster templates, and checks that its three copies are the same.
# Usage: check-template.sh SHELLCHECK
set -euo pipefail

# Copy number $1, as clusterctl leaves it when no variable is set.
script() {
  awk -v wanted="$1" '
    /^ *#!\/bin\/sh$/ && ++seen == wanted { indent = index($0, "#") }
    indent && NF && match($0, /[^ ]/) < indent { exit }
    indent { print substr($0, indent) }
  ' "$(dirname "$0")"/../manifests/templates/{cluster-template,clusterclass-hostgate}.yaml |
    sed -E 's/[$][{][A-Z_]+:=([^}]*)[}]/\1/'
}

diff <(script 1) <(script 2)
diff <(script 1) <(script 3)
script 1 | "$1" -
