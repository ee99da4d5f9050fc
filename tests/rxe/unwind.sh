#!/bin/bash
# Tools see through the library, and a cancelled thread unwinds through it.
. tests/common.sh

test_gdb_in_a_handler_names_every_frame_down_to_main() {
    # Without Python's modules and other libraries' symbols, it starts much sooner.
    gdb -nx -batch --data-directory="$scratch" -iex 'set auto-load off' -iex 'set auto-solib-add off' -ex 'break print_callers' -ex run \
        -ex 'sharedlibrary sumrdma' -ex backtrace --args build/tests/unwind backtrace "$ADDR:0" &>"$scratch/log"
    grep '^#' "$scratch/log" >"$scratch/frames" || fail "$(cat "$scratch/log")"
    same "$(grep -F '??' "$scratch/frames")" ""
    [[ $(cat "$scratch/frames") == *print_callers*sumrdma::protocol::server*sumrdma_serve*" main ("* ]] ||
        fail "$(cat "$scratch/frames")"
}

test_backtrace_in_a_handler_reaches_main() {
    same "$(build/tests/unwind backtrace "$ADDR:0" | grep -x 'print_callers\|main' | xargs)" "print_callers main"
}

# The caller's destructors run, and then the objects close and leave no descriptor.
test_cancel_in_serve() { build/tests/unwind serve "$ADDR:0"; }
test_cancel_in_connect() { build/tests/unwind connect "$ADDR:0"; }
test_cancel_in_call() { build/tests/unwind call "$ADDR:0"; }
test_cancel_in_add_many() { build/tests/unwind add_many "$ADDR:0"; }

run_tests "$@"
