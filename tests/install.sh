#!/bin/bash
# Each way of getting the library, used from outside the tree. The programs built on it go to
# build/consumers or $CONSUMERS, for tests/rxe/programs.sh to run. Tests named slow_* need a git checkout on Debian.
. tests/common.sh
consumers=$PWD/${CONSUMERS:-build/consumers}
unset MAKEFLAGS PREFIX LIBDIR DESTDIR

# consume NAME ROOT LIBDIR: build on the library installed under ROOT.
consume() {
    local out=$consumers/add-$1 flags
    export PKG_CONFIG_PATH=$2$3/pkgconfig
    sed -i "s|=/|=$2/|" "$PKG_CONFIG_PATH/sumrdma.pc"
    cp -r tests/consumer "$scratch/source"
    mkdir -p "$consumers/$1"; cp -P "$2$3"/libsumrdma.so.* "$consumers/$1"
    read -ra flags < <(pkg-config --cflags --libs sumrdma)
    cc -o "$out-shared" "$scratch/source/add.c" "${flags[@]}" -Wl,-rpath,"\$ORIGIN/$1"
    cc -o "$consumers/move-$1" "$scratch/source/move.c" "${flags[@]}" -pthread -Wl,-rpath,"\$ORIGIN/$1"
    cmake -S "$scratch/source" -B "$scratch/cmake" -DCMAKE_BUILD_RPATH="\$ORIGIN/$1" >/dev/null
    cmake --build "$scratch/cmake" >/dev/null
    cp "$scratch/cmake/add" "$out-cxx"
    read -ra flags < <(pkg-config --cflags --libs --static sumrdma)
    cc -o "$out-static" "$scratch/source/add.c" -Wl,--as-needed "${flags[@]/#-lsumrdma/-l:libsumrdma.a}"
    same "$(readelf -d "$out"-{shared,cxx,static} | grep -c 'libsumrdma.so.1]')" 2
}

test_quick_install_needs_no_cargo_and_uninstall_leaves_no_file() {
    local root="$scratch/a root" where=(PREFIX=/opt/x LIBDIR=/opt/x/lib64 CARGO=false)
    make -s install DESTDIR="$root" "${where[@]}"
    same "$(cd "$root/opt/x"; find . ! -type d ! -path './share/*' | LC_ALL=C sort | xargs)" \
        "$(echo ./bin/sumrdma-{bench,check,client,server} ./include/sumrdma.h ./lib/systemd/system/sumrdma-server.service ./lib64/libsumrdma.{a,so,so.1} "./lib64/$(readlink build/libsumrdma.so.1)" ./lib64/pkgconfig/sumrdma.pc)"
    same "$(cd "$root/opt/x/share/man/man3"; printf '%s\n' * | sort)" "$(nm -gj --defined-only build/libsumrdma.a | sed 's/$/.3/' | sort)"
    grep -q '^ExecStart=/opt/x/bin/sumrdma-server' "$root/opt/x/lib/systemd/system/sumrdma-server.service"
    same "$(grep -rlF -e "$PWD" -e "$HOME/.cargo" "$root")" ""
    make -s uninstall DESTDIR="$root" "${where[@]}"
    same "$(find "$root" ! -type d)" ""
}

test_quick_each_man_page_has_the_words_of_its_programs_help() {
    local program
    for program in build/sumrdma-{bench,check,client,server}; do
        "$program" --help | sed '1s/^usage: [^ ]*//' | tr -s ' \n' '\n' | grep . >"$scratch/help"
        sed '1,/^.SH SYNOPSIS/d; /^\.[A-Z]/d; s/\\-/-/g' "build/man/man1/${program#build/}.1" | tr -s ' \n' '\n' | tail -n +2 |
            diff "$scratch/help" -
    done
}

test_quick_programs_build_on_the_installed_library() {
    rm -rf "$consumers"
    make -s install DESTDIR="$scratch/root"
    consume installed "$scratch/root" /usr/local/lib
    cp "$scratch/root/usr/local/bin/sumrdma-server" "$consumers/server"
    local flags; read -ra flags < <(pkg-config --cflags --libs --static sumrdma)
    cc -static -o "$consumers/add-fully-static" tests/consumer/add.c "${flags[@]}" 2>"$scratch/log" || fail "$(cat "$scratch/log")"
    same "$(readelf -d "$consumers/add-fully-static" | grep -c NEEDED)" 0
    # tests/hosts/supervisors.sh loads these.
    cc -shared -fPIC -o "$consumers/plugin-static.so" tests/consumer/add.c -Wl,--as-needed "${flags[@]/#-lsumrdma/-l:libsumrdma.a}"
    read -ra flags < <(pkg-config --cflags --libs sumrdma)
    cc -shared -fPIC -o "$consumers/plugin-shared.so" tests/consumer/add.c "${flags[@]}" -Wl,-rpath,"\$ORIGIN/installed"
}

test_slow_the_package_installs_and_removes() {
    local dpkg=(dpkg --root="$scratch/root" --force-depends --force-not-root --log=/dev/null)
    make -s deb
    mkdir -p "$scratch/root/var/lib/dpkg"
    "${dpkg[@]}" --install build/sumrdma_*.deb &>/dev/null
    consume package "$scratch/root" "/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)"
    "${dpkg[@]}" --purge sumrdma >/dev/null
    same "$(find "$scratch/root" ! -type d ! -path '*/var/lib/dpkg/*')" ""
}

test_slow_the_archive_builds_outside_git() {
    make -s dist
    mkdir "$scratch/a folder"; tar xf build/sumrdma-*.tar.gz -C "$scratch/a folder" --strip-components 1
    make -s -C "$scratch/a folder" install DESTDIR="$scratch/root" &>"$scratch/log" || fail "$(tail "$scratch/log")"
    consume archive "$scratch/root" /usr/local/lib
}

# in_a_copy: go to a copy of this tree's sources, which shares nothing but cargo's compiled dependencies.
in_a_copy() {
    mkdir -p "$scratch/tree/build"
    git ls-files -z | tar c --null -T - | tar x -C "$scratch/tree"
    cp -a build/cargo "$scratch/tree/build"
    cd "$scratch/tree" || return
}

quiet_make() { make -s "$@" &>"$scratch/log" || fail "$(tail "$scratch/log")"; }

test_slow_gold_lld_and_mold_link_it() {
    local linker tree=$PWD
    tools/packages install linkers
    in_a_copy
    for linker in gold lld mold; do
        rm -f build/libsumrdma.so* build/{client,server,sumrdma-*}
        quiet_make LDFLAGS=-fuse-ld=$linker
        readelf -p .comment -n build/libsumrdma.so | grep -i "\<$linker\>" >/dev/null
        tests/abi/check include/sumrdma.h build/libsumrdma.so
        tests/library.sh the_shared_library the_libraries_export help_ >"$scratch/log" || fail "$(cat "$scratch/log")"
        quiet_make install DESTDIR="$scratch/$linker"
        (cd "$tree"; rm -rf "$scratch"/{source,cmake}; consume $linker "$scratch/$linker" /usr/local/lib)
    done
}

test_slow_cargo_build_target_links_no_stale_code() {
    local host; host=$(rustc -vV | sed -n 's/^host: //p')
    in_a_copy
    quiet_make
    sed -i 's/env!("CARGO_PKG_VERSION")/"changed"/' src/capi/*.rs
    CARGO_BUILD_TARGET=$host quiet_make
    same "$(build/client --version)" "sumrdma client changed"
    quiet_make install DESTDIR="$scratch/root" CARGO=false
    if CARGO_BUILD_TARGET=no-such-target make -s &>/dev/null; then fail "it kept the code of another target"; fi
}

test_slow_it_builds_offline_from_vendored_crates() {
    in_a_copy
    rm -r build
    cargo vendor --locked 2>"$scratch/log" >"$scratch/config"
    cat "$scratch/config" >>.cargo/config.toml
    CARGO_HOME=$scratch/home CARGO_NET_OFFLINE=true quiet_make install DESTDIR="$scratch/root"
    same "$(grep -rlF "$scratch" "$scratch/root")" ""
    consume vendored "$scratch/root" /usr/local/lib
}

# No input makes the library panic, so this builds one with a bug.
test_slow_a_panic_names_its_place_and_aborts() {
    local line status=0
    in_a_copy
    echo '#[unsafe(no_mangle)] extern "C" fn sumrdma_bug(index: usize) -> u8 { b"abc"[index] }' >>src/capi/mod.rs
    line=$(wc -l <src/capi/mod.rs)
    sed -i 's/sumrdma_add;/& sumrdma_bug;/' src/capi/symbols.map
    quiet_make build/libsumrdma.so
    cc -o bug -x c - -Lbuild -lsumrdma <<<'char sumrdma_bug(unsigned long); int main(void) { return sumrdma_bug(7); }'
    ulimit -c 0
    { LD_LIBRARY_PATH=build RUST_BACKTRACE=1 timeout 60 ./bug; } 2>"$scratch/said" || status=$?
    same $status 134
    grep -q "panicked at src/capi/mod.rs:$line:" "$scratch/said"
    grep -q "the len is 3 but the index is 7" "$scratch/said"
}

# The manifest lines are the manual's own.
test_slow_a_rust_project_depends_on_the_git_url() {
    local url=file://${PWD// /%20}
    export CARGO_TARGET_DIR=$scratch/target
    mkdir "$scratch/src"; cp examples/sum.rs "$scratch/src/main.rs"; cp tests/no_std.rs "$scratch/bare.rs"
    printf '[package]\nname = "user"\nedition = "2024"\n' | tee "$scratch/bare.toml" >"$scratch/Cargo.toml"
    awk '/^```/ {on = $0 == "```toml"; next} on' docs/install.md | sed "s|GIT_URL|$url|" >>"$scratch/Cargo.toml"
    cd "$scratch" || return
    cargo build -q
    mkdir -p "$consumers"; cp target/debug/user "$consumers/add-git"
    grep -q 'version = "0.59.99"' Cargo.lock || fail "the patch was not used"
    printf '[lib]\npath = "bare.rs"\ncrate-type = ["staticlib"]\n[profile.dev]\npanic = "abort"\n' >>bare.toml
    printf '[dependencies]\nsumrdma = { git = "%s", default-features = false }\n' "$url" >>bare.toml
    rm -r src Cargo.lock; mv bare.toml Cargo.toml
    cargo build -q
}

run_tests "$@"
