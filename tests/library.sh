#!/bin/bash
# What is built, looked at without a device: symbols, the header and arguments.
. tests/common.sh

# link_bare FEATURES...: link the core into tests/no_std.rs.
link_bare() {
    cargo build --locked -q --release --lib "$@"
    rustc --edition 2024 --crate-type staticlib -C panic=abort -o "$scratch/bare.a" tests/no_std.rs \
        --extern sumrdma=build/cargo/release/libsumrdma.rlib -L build/cargo/release/deps
}

test_the_core_links_without_std_and_alloc() {
    if link_bare 2>"$scratch/errors"; then fail "it links with rdma-sys too, so this proves nothing"; fi
    grep -q 'duplicate lang item' "$scratch/errors"
    link_bare --no-default-features
}

test_the_shared_library_imports_no_allocator() {
    nm -D -u -j build/libsumrdma.so >"$scratch/imports"
    grep -q '^ibv_reg_mr' "$scratch/imports"
    same "$(grep -E '^(.*[cm]alloc|realloc.*|free|.*memalign|aligned_alloc|strn?dup|mmap.*|s?brk|pthread_create|sigaction|signal)(@|$)' "$scratch/imports")" ""
}

test_the_libraries_export_what_the_header_declares_and_no_more() {
    local declared; declared=$(sed -n '/^typedef/d; s/^[a-z].*[ *]\(sumrdma_[a-z_]*\)(.*/\1/p' include/sumrdma.h | sort)
    nm -D --defined-only -j build/libsumrdma.so | grep -v '^SUMRDMA_' >"$scratch/exports"
    same "$(grep -v '@@SUMRDMA_[0-9.]*$' "$scratch/exports")" ""
    same "$(cut -d@ -f1 "$scratch/exports" | sort)" "$declared"
    same "$(nm -g --defined-only -j build/libsumrdma.a | sort)" "$declared"
}

test_the_static_library_links_beside_other_rust_code() {
    local verbs; read -ra verbs < <(pkg-config --libs librdmacm libibverbs)
    rustc --edition 2024 --crate-type staticlib -o "$scratch/other.a" - <<<'
        #[unsafe(no_mangle)] extern "C" fn catches() -> bool { std::panic::catch_unwind(|| panic!()).is_err() }'
    echo '_Bool catches(void); int main(void) { return !catches() || !sumrdma_client_bytes(0); }' >"$scratch/main.c"
    cc -include include/sumrdma.h -o "$scratch/first" "$scratch/main.c" build/libsumrdma.a "$scratch/other.a" "${verbs[@]}"
    cc -include include/sumrdma.h -o "$scratch/last" "$scratch/main.c" "$scratch/other.a" build/libsumrdma.a "${verbs[@]}"
    "$scratch/first" 2>/dev/null
    "$scratch/last" 2>/dev/null
}

test_an_address_in_the_library_has_a_source_line() {
    local address; address=$(nm build/libsumrdma.so | awk '$3 == "sumrdma_serve" {print $1}')
    addr2line -i -e build/libsumrdma.so "$address" | grep '^\./src/capi/.*\.rs:[1-9]' >/dev/null
}

test_the_header_is_c99_and_cxx() {
    cc -std=c99 -pedantic -Wall -Wextra -Werror -fsyntax-only -x c include/sumrdma.h
    c++ -std=c++11 -pedantic -Wall -Wextra -Werror -fsyntax-only -x c++ include/sumrdma.h
}

test_the_abi_check_sees_each_kind_of_break() {
    local change
    for change in 's/SUMRDMA_GONE = 24/SUMRDMA_GONE = 25/' 's/uint16_t tos;/uint8_t tos;/' 's/(512 \* 1024)/(513 * 1024)/' \
        's/^} sumrdma_completion/int more; &/' 's/uint32_t \*sum)/uint64_t *sum)/' 's/^typedef int (\*sumrdma_call_fn/typedef long (*sumrdma_call_fn/'; do
        sed "$change" include/sumrdma.h >"$scratch/sumrdma.h"
        if tests/abi/check "$scratch/sumrdma.h" build/libsumrdma.so &>/dev/null; then fail "missed $change"; fi
    done
    cc -shared -o "$scratch/empty.so" -x c - <<<'int nothing;'
    if tests/abi/check include/sumrdma.h "$scratch/empty.so" &>/dev/null; then fail "missed lost symbols"; fi
    sed 's/^} sumrdma_options/int more; &/' include/sumrdma.h >"$scratch/sumrdma.h"
    tests/abi/check "$scratch/sumrdma.h" build/libsumrdma.so
}

test_wrong_arguments_give_one_line_and_exit_2() {
    local operand
    for operand in '' abc 12x 1.5 '1 ' 08 0x 4294967296 -2147483649 99999999999999999999; do
        fails 2 "A is not a 32-bit number; write" build/client 192.0.2.1 "$operand" 1
        fails 2 "B is not a 32-bit number; write" build/client 192.0.2.1 1 "$operand"
    done
    for address in 192.0.2.1:65536 192.0.2.1:x 192.0.2.1: '[::1' $'a\nb'; do
        fails 2 "bad .*; " build/client "$address" 1 2
        fails 2 "bad .*; " build/server "$address"
    done
    for timeout in '' 0 -1 5s 1.5 4294967296; do
        fails 2 "bad --timeout; write" build/client --timeout "$timeout" 192.0.2.1 1 2
        fails 2 "bad --timeout; write" build/client 192.0.2.1 1 2 --timeout="$timeout"
    done
    fails 2 "bad --timeout; write" build/client 192.0.2.1 1 2 --timeout
    fails 2 "usage:" build/client 192.0.2.1 1 2 3
    fails 2 "a client needs a host" build/client :20000 1 2
    fails 2 "usage:" build/client 192.0.2.1 1
    fails 2 "usage:" build/client --nonsense 1 2
    fails 2 "usage:" build/server --nonsense
    fails 2 "usage:" build/server :1 :2
    fails 2 "bad --clients" build/server --clients 0
    fails 2 "usage:" build/sumrdma-bench
}

test_help_and_version() {
    local program
    for program in client server sumrdma-bench sumrdma-check; do
        [[ $(build/$program --help) == "usage: $program "* ]]
        [[ $(build/$program --version) == "sumrdma "*" $(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)" ]]
    done
}

test_plain_make_names_missing_packages_for_apt_and_dnf() {
    if PKG_CONFIG_LIBDIR=$scratch tools/packages check build 2>"$scratch/advice"; then fail "nothing was missed"; fi
    grep -q 'apt-get install libibverbs-dev librdmacm-dev' "$scratch/advice"
    grep -q 'dnf install rdma-core-devel$' "$scratch/advice"
}

test_a_library_with_a_like_name_does_not_count_as_libclang() {
    cc -shared -o "$scratch/libclang-cpp.so.14" -x c - <<<'int nothing;'
    if LIBCLANG_PATH=$scratch tools/packages check build 2>"$scratch/advice"; then fail "nothing was missed"; fi
    grep -q 'apt-get install libclang-dev$' "$scratch/advice"
}

test_a_rust_older_than_the_manifest_asks_is_refused() {
    printf '#!/bin/sh\necho rustc 1.9.0\n' >"$scratch/rustc"; chmod +x "$scratch/rustc"
    RUSTC=$scratch/rustc fails 1 "Install Rust 1\.[0-9]* or newer.* has 1.9.0" tools/packages check build
}

test_a_prefix_that_matches_no_test_fails() {
    if tests/library.sh help_ no_such_ >"$scratch/log"; then fail "it passed"; fi
    grep -q '^FAILED library/no_such_' "$scratch/log"
}

test_the_soak_needs_every_kind_of_client_to_succeed() {
    local change kind
    for kind in ours classic steady; do
        printf '%s\n' "2 before $kind right" "50 lossy $kind right" "1 lossy $kind failed x" "1 after $kind right"
    done >"$scratch/good"
    echo '5 lossy unsteady right' >>"$scratch/good"
    awk -f tests/rxe/soak-verdict.awk "$scratch/good"
    for change in '1!d' '/lossy classic right/d' 's/^1 lossy ours failed/20 lossy ours failed/' 's/failed x/wrong/' \
        's/after steady right/after steady killed/' '/unsteady/d'; do
        if sed "$change" "$scratch/good" | awk -f tests/rxe/soak-verdict.awk >/dev/null; then fail "missed $change"; fi
    done
}

test_some_script_runs_each_file_of_c_tests() {
    local file
    grep -l '^TEST(' tests/c/*.c >"$scratch/files"
    while read -r file; do
        grep -rqI --exclude='*.[ch]' "[ '\"(]$(basename "$file" .c)/" tests || fail "nothing runs $file"
    done <"$scratch/files"
}

run_tests "$@"
