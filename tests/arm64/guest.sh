#!/bin/bash
# What an arm64 guest runs. It must have pages of $PAGE bytes.
export ADDR=192.0.2.1
. tests/common.sh

test_this_is_arm64_with_the_pages_asked_for() {
    uname -srm
    same "$(uname -m) $(getconf PAGESIZE)" "aarch64 $PAGE"
}

test_the_installed_programs_add() {
    serve sumrdma-server
    same "$(sumrdma-client "$ADDR" 123 456)" "server ans : 579"
}

status=0
run_tests "$@" || status=1
tests/rxe/programs.sh any_classic_ ipv4_our_client_and_classic || status=1
build/tests/api calls/ loops/ running/ callers/ classic/ bad_clients/ bad_servers/ lifetimes/ in_place/ || status=1
build/tests/api riders/ lending_segments/ pools/a_{connection,loan,transfer} pages/{a_page,a_failed,the_programs,threads} || status=1
exit $status
