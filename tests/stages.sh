# shellcheck shell=bash
# The stages of tests/run, which says what their columns mean.

sources() {
    files .cargo Cargo.toml Cargo.lock LICENSE Makefile README.md bench c-examples docs examples include src tests tools
}

settings() {
    local name
    for name in CLASSIC_CLIENT CLASSIC_SERVER GUEST_KERNEL GUEST_ACCEL GUEST_CPUS GUEST_MB SEED TEST_SECONDS \
        CC CXX CFLAGS CPPFLAGS LDFLAGS RUSTFLAGS PKG_CONFIG_PATH; do echo "$name=${!name:-}"; done
    for name in "${CLASSIC_CLIENT:-}" "${CLASSIC_SERVER:-}"; do [ ! -f "$name" ] || files "$name"; done
    rustc --version
    "${CC:-cc}" --version
} 2>&1

# The manual's prose is no input.
# shellcheck disable=SC2034 # tests/run reads it.
unread="README.md docs/"
manual_code() { awk '/^```/ {on = $0 == "```c"; if (on) print FILENAME; next} on' README.md docs/*.md; }
all_tests() { files bench tests docs/wire.md docs/install.md; }
# An archive, and a dependency by URL, are made from the last commit.
committed_product() { git ls-tree HEAD .cargo Cargo.toml Cargo.lock Makefile bench c-examples include src tools 2>&1; }
soak_seconds() { echo "${SOAK_SECONDS:-600}"; }
newer_kernel() { echo "${NEWER_KERNEL:-linux-image-6.12-amd64}"; }

# The lanes take turns at building.
build() { env -u MAKEFLAGS flock build/tests/make.lock make -s -j"$(nproc)" "$@"; }

# with TARGET COMMAND...
with() { build "$1"; "${@:2}"; }

# guest COMMAND...: a guest starts with no environment, so give its commands what they read.
guest() {
    local command scripts=()
    build extras
    for command; do
        scripts+=("$(mktemp build/tests/guest-XXXXXX.sh)")
        printf 'CLASSIC_CLIENT=%q CLASSIC_SERVER=%q SOAK_SECONDS=%q %s\n' \
            "${CLASSIC_CLIENT:-}" "${CLASSIC_SERVER:-}" "$(soak_seconds)" "$command" >"${scripts[-1]}"
    done
    GUEST_TIMEOUT=${GUEST_TIMEOUT:-1800} tools/rxe-guest "${scripts[@]}"
    rm "${scripts[@]}"
}

newer() { GUEST_KERNEL=$(newer_kernel) "$@"; }
on_rxe() { build consumers; GUEST_DRIVER=none guest tests/rxe/all.sh; }
on_siw() { GUEST_DRIVER=siw guest "$@"; }
# The original server posts its receive late, and iWARP ends a connection for that.
harmless_on_siw() { CLASSIC_SERVER='' on_siw tests/rxe/harmless.sh; }
between_guests() { guest "tests/rxe/network.sh $1" tests/rxe/peer.sh; }
under_loss() { GUEST_TIMEOUT=7200 guest "tests/rxe/loss.sh long_" tests/rxe/peer.sh; }

under_systemd() {
    tools/packages install systemd
    guest tests/hosts/systemd.sh
}

with_nbd() {
    tools/packages install nbd
    build build/examples/nbdkit-sumrdma-plugin.so
    guest tests/lending/nbd.sh
}

on_tokio() {
    cargo build --locked -q --release -p on-tokio
    guest "ADDR=192.0.2.1 tests/rxe/tokio.sh"
}

packaged() {
    build all consumers
    rm -rf build/slow-consumers
    CONSUMERS=build/slow-consumers tests/install.sh slow_
    guest "ADDR=192.0.2.1 CONSUMERS=build/slow-consumers tests/rxe/programs.sh guest_programs_built"
}

shared_port_under_tsan() {
    tests/threads/sharing
    guest "ADDR=192.0.2.1 TSAN_OPTIONS=halt_on_error=1 build/threads-sharing/api sharing/{any,twelve,a_free,a_stuck,the_port} pools_racing/"
}

between_releases() {
    tests/abi/build-release
    guest tests/rxe/releases.sh
}

beside_ucx() {
    tools/packages install ucx
    with build/bench/table bench/table-tests.sh
}

on_this_host() {
    : "${ADDR:?name an address of your RDMA device: make test-host ADDR=192.0.2.1}"
    with extras tests/rxe/harmless.sh
}

rust="tests/sim/ tests/wire/ tests/doc/ tests/fuzz/ docs/wire.md"
nic="bench/native bench/nic/ bench/instructions bench/rust/"
installs="tests/install.sh tests/consumer/ docs/install.md"
# What any guest may run or read. The claims below take single files out of these folders.
guests="tests/c/ tests/rxe/ tests/hosts/ tests/lending/ tests/cache/ tests/check/ tests/vendors/ manual_code"
network="$guests tests/rxe/network.sh tests/c/network.c tests/c/neighbours.c tests/c/link_down.c tests/rxe/loss.sh"
long="$guests $installs tests/rxe/long.sh tests/c/replacing.c tests/c/failovers.c"

stage library quick 0 all_tests with all tests/library.sh
stage install quick 0 "$installs" with all tests/install.sh quick_
# Its `make test` has two lanes too. Inside our second lane, its guests could not outrank its compilers.
stage fresh-debian13 all 0 "all_tests manual_code" tests/fresh/run debian13 demo test

stage rxe quick 1 "$guests $installs tests/rxe/all.sh" on_rxe
stage network quick 1 "$network" between_guests quick
stage network-long all 1 "$network" between_guests all
stage loss all 1 "$guests tests/rxe/loss.sh" under_loss
stage lending-long all 1 "$guests" guest "tests/lending/run long"
stage newer-rxe all 1 "$guests $installs tests/rxe/all.sh newer_kernel" newer on_rxe
stage newer-network all 1 "$network newer_kernel" newer between_guests all
stage newer-loss all 1 "$guests tests/rxe/loss.sh newer_kernel" newer under_loss
stage newer-lending all 1 "$guests newer_kernel" newer guest "tests/lending/run long"
stage soak all 1 "$guests tests/rxe/soak- soak_seconds" guest tests/rxe/soak-server.sh tests/rxe/soak-clients.sh
stage systemd all 1 "$guests tests/hosts/systemd.sh" under_systemd
stage nbd all 1 "$guests tests/lending/nbd.sh" with_nbd
stage siw all 1 "$guests" harmless_on_siw
stage siw-lending all 1 "$guests" on_siw "ADDR=192.0.2.1 build/tests/api lending_peers/iwarp"
stage siw-vendors all 1 "$guests" on_siw "tests/vendors/run iwarp"
stage rxe-long all 1 "$long" with consumers guest tests/rxe/long.sh
profiles=$(tests/vendors/run profiles | grep .) || { echo "tests/vendors/run lists no profile" >&2; exit 1; }
for profile in $profiles; do stage "vendor-$profile" all 1 "$guests" guest "tests/vendors/run $profile"; done

stage runner quick 2 tests/runner.sh tests/runner.sh
stage rust quick 2 "$rust" cargo test --locked --no-default-features --lib --test sim --test wire
stage rust-doc quick 2 "$rust" cargo test --locked --no-default-features --doc
stage ideal-nic quick 2 "$nic" with on-the-nic bench/native-tests.sh
# Each of these spends most of its time compiling.
stage bench-table all 2 "$nic bench/table-tests.sh" beside_ucx
stage arm64 all 2 "$guests tests/arm64/" tests/arm64/run
stage fresh-debian12 all 2 tests/fresh/ tests/fresh/run debian12 demo
stage fresh-backports all 2 tests/fresh/ tests/fresh/run backports demo
stage packages all 2 "$guests $installs committed_product" packaged
stage tokio all 2 "$guests" on_tokio
stage tsan all 2 "$rust tests/threads/" tests/threads/run
stage tsan-sharing all 2 "$guests tests/threads/" shared_port_under_tsan
stage releases all 2 "$guests tests/abi/ tests/rxe/releases.sh tests/c/releases.c" between_releases

stage host none 1 "$guests" on_this_host
