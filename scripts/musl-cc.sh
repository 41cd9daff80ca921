#!/usr/bin/env bash
# A C compiler for the static builds of either architecture: zig's, which brings musl's headers.
set -euo pipefail

arguments=()
for argument in "$@"; do
  # zig names a target without its vendor.
  arguments+=("${argument/#--target=*/--target=${TARGET/-unknown/}}")
done
exec "$(dirname "$0")/../.tools/zig/bin/zig" cc "${arguments[@]}"
