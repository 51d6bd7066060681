name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The scripts install Debian's packages, and the tests make namespaces of every kind.
    container:
      image: rust:1.95-bookworm
      options: --privileged
      volumes: ["/mnt:/var/tmp"]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
          git config --global safe.directory '*'
          chmod 1777 /var/tmp
          echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
          .ci/run

  build:
    if: startsWith(github.ref, 'refs/tags/')
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The oldest C library that a release is for.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: |
          scripts/deb release
          tar -czf "release/caisson-$(uname -m).tar.gz" LICENSE -C target/release caisson
      - uses: actions/upload-artifact@v4
        with:
          name: release-${{ matrix.runner }}
          path: release

  release:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum caisson* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes caisson* SHA256SUMS
