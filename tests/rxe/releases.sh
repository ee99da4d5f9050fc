#!/bin/bash
# This release beside release 1.0, whose build/ folder is $FIRST_RELEASE.
. tests/common.sh
: "${FIRST_RELEASE:?name the build folder of release 1.0}"
export ADDR=${ADDR:-192.0.2.1} FIRST_RELEASE

old_on_new=(env "LD_LIBRARY_PATH=$PWD/build")

# pair SERVER... -- CLIENT...
pair() {
    local command=()
    while [ "$1" != -- ]; do command+=("$1"); shift; done
    serve "${command[@]}" :20060
    same "$("${@:2}" "$ADDR:20060" 123 456)" "server ans : 579"
    kill "$server"; wait "$server"
    same "$(cat "$scratch/out")" "client write 123 and 456"
}

test_an_old_client_and_a_new_server() { pair build/server -- "$FIRST_RELEASE/client"; }
test_a_new_client_and_an_old_server() { pair "$FIRST_RELEASE/server" -- build/client; }

test_old_programs_run_on_the_new_library() {
    "${old_on_new[@]}" ldd "$FIRST_RELEASE/client" | grep -F "=> $PWD/build/libsumrdma.so.1" >/dev/null
    pair "${old_on_new[@]}" "$FIRST_RELEASE/server" -- "${old_on_new[@]}" "$FIRST_RELEASE/client"
}

test_tests_built_on_the_old_header_pass_on_the_new_library() {
    build/tests/api-1.0 calls/ running/ >"$scratch/log" || fail "$(cat "$scratch/log")"
}

# This shows that these tests can fail, and that the window which the last one demands is that of 1.0.
test_the_old_library_has_the_faults_that_the_tests_look_for() {
    local name
    for name in lifetimes/{a_polled_reply_can,a_batch,polled_replies,a_ticket_matches_nothing_on_{another,a_later}} \
        lifetimes/a_reply_from fairness/{a_lone,a_bystander,a_client_with,a_client_connects} \
        surroundings/{a_name,asking,a_slow}; do
        LD_LIBRARY_PATH=$FIRST_RELEASE build/tests/api-1.0 "$name" &>"$scratch/log" || true
        grep -q "^FAILED $name" "$scratch/log" || fail "$(cat "$scratch/log")"
    done
    LD_LIBRARY_PATH=$FIRST_RELEASE build/tests/api-1.0 lifetimes/each_polled surroundings/the_shorter >/dev/null
}

status=0
build/tests/api releases/ || status=1
run_tests "$@" || status=1
exit $status
