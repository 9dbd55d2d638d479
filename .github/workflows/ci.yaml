name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install Debian's keyring, to build the nodes' system
        run: |
          sudo apt-get update
          sudo apt-get install --yes debian-archive-keyring
      - name: Run .ci/run
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          sudo -E env "PATH=$PATH" "HOME=$HOME" .ci/run
      - name: Make the lab's logs readable
        if: failure()
        run: sudo chown -R "$USER" target
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: lab-logs
          path: target/lab/*.logs/*.log

  # A separate job, because a new advisory is not caused by the change being tested.
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories
