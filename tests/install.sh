#!/bin/bash
# Each way of getting the library, used from outside the tree. The programs built on it go to
# build/consumers, for tests/rxe/programs.sh to run. Tests named slow_* need a git checkout on Debian.
. tests/common.sh
consumers=$PWD/build/consumers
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
        "$(echo ./bin/sumrdma-{bench,check,client,server} ./include/sumrdma.h ./lib64/libsumrdma.{a,so,so.1} "./lib64/$(readlink build/libsumrdma.so.1)" ./lib64/pkgconfig/sumrdma.pc)"
    same "$(cd "$root/opt/x/share/man/man3"; printf '%s\n' * | sort)" "$(nm -gj --defined-only build/libsumrdma.a | sed 's/$/.3/' | sort)"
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

# The manifest lines are the manual's own.
test_slow_a_rust_project_depends_on_the_git_url() {
    local url=file://${PWD// /%20}
    export CARGO_TARGET_DIR=$scratch/target
    mkdir "$scratch/src"; cp examples/sum.rs "$scratch/src/main.rs"; cp tests/no_std.rs "$scratch/bare.rs"
    printf '[package]\nname = "user"\nedition = "2024"\n' | tee "$scratch/bare.toml" >"$scratch/Cargo.toml"
    awk '/^```/ {on = $0 == "```toml"; next} on' docs/install.md | sed "s|GIT_URL|$url|" >>"$scratch/Cargo.toml"
    cd "$scratch" || return
    cargo build -q
    cp target/debug/user "$consumers/add-git"
    grep -q 'version = "0.59.99"' Cargo.lock || fail "the patch was not used"
    printf '[lib]\npath = "bare.rs"\ncrate-type = ["staticlib"]\n[profile.dev]\npanic = "abort"\n' >>bare.toml
    printf '[dependencies]\nsumrdma = { git = "%s", default-features = false }\n' "$url" >>bare.toml
    rm -r src Cargo.lock; mv bare.toml Cargo.toml
    cargo build -q
}

run_tests "$@"
