name: Lint

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Install the Rust of rust-toolchain.toml
        run: rustup toolchain install
      - name: Install promtool, clippy and rustfmt
        run: |
          echo "$PWD/.tools/debian/usr/bin" >> "$GITHUB_PATH"
          PATH="$PATH:$PWD/.tools/debian/usr/bin" scripts/prepare-ci.sh
      - run: make lint
