# shellcheck shell=bash
# Shared by the scripts here, each of which sources it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export CAISSON_TOOLS="${CAISSON_TOOLS:-$PWD/target/tools}"
export PROPTEST_RNG_SEED="${PROPTEST_RNG_SEED:-0}"

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# need PROGRAM=PACKAGE...: installs the Debian package of each program or file that is missing.
need() {
    local pair missing=()
    for pair in "$@"; do
        [ -e "${pair%=*}" ] || PATH="$PATH:/usr/sbin:/sbin" command -v "${pair%=*}" > /dev/null || missing+=("${pair#*=}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! command -v apt-get > /dev/null; then
        echo "Install these first (Debian's names): ${missing[*]}" >&2
        exit 1
    fi
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# What building needs, and what every test world uses.
need_basics() {
    need cc=build-essential /usr/bin/python3=python3 curl=curl git=git ip=iproute2 unshare=util-linux
    need npm=npm /usr/bin/pip3=python3-pip openssl=openssl /usr/share/zoneinfo/UTC=tzdata
}

# Half of the tests start Caisson as root. Cargo builds as the user, and only the tests get sudo.
run_tests_as_root() {
    [ "$(id -u)" != 0 ] || return 0
    local target
    target=$(rustc -vV | sed -n 's/^host: //p' | tr 'a-z-' 'A-Z_')
    export "CARGO_TARGET_${target}_RUNNER=sudo env PATH=${PATH// /_} RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup} CAISSON_TOOLS=$CAISSON_TOOLS PROPTEST_RNG_SEED=$PROPTEST_RNG_SEED"
}
