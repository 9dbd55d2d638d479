name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: cargo xtask test ${{ matrix.options }}
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        options: ["--slow", "--vm vm-tests/"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The tests of upgrades build the released commits.
          fetch-depth: 0
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install Debian's keyring, to build the nodes' system
        run: |
          sudo apt-get update
          sudo apt-get install --yes debian-archive-keyring
      - name: Run the tests
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          sudo -E env "PATH=$PATH" "HOME=$HOME" cargo xtask test ${{ matrix.options }}
      - name: Make the lab's logs readable
        if: failure()
        run: sudo chown -R "$USER" target
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: lab-logs-${{ strategy.job-index }}
          path: target/lab/*.logs/*.log
