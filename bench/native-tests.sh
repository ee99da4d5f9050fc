#!/bin/bash
# The benchmark on the ideal NIC: that it works, and that the library's cost does not grow with its size.
# Nothing here depends on a time.
. tests/common.sh

# Valgrind lets no program raise its own limit, and each of the idle clients takes five descriptors.
ulimit -n "$(ulimit -Hn)"

# The program checks every answer itself.
test_every_work_gives_right_answers() {
    local work
    build/bench/native --works >"$scratch/works"
    grep -qx sum "$scratch/works"
    while read -r work; do
        timeout 60 build/bench/native "$work" 40 || fail "$work failed"
    done <"$scratch/works"
}

test_a_row_has_its_figures_and_the_verdict_that_follows_from_them() {
    ROUNDS=1 build/bench/native sum >"$scratch/row"
    awk -F ' *[|] *' '
        {ratio = $4 / $5; target = substr($7, length("at most ") + 1) + 0}
        ratio < 0.9 * $6 || ratio > 1.1 * $6 {exit 1}
        $8 == "met" && $6 <= target || $8 == "missed" && $6 >= target {right++}
        END {exit right != 1}' "$scratch/row" || fail "$(cat "$scratch/row")"
}

test_the_ideal_nic_has_all_that_the_library_calls() {
    nm -D -u -j build/libsumrdma.so | sed -n 's/^\(\(ibv\|rdma\)_.*\)@.*/\1/p' | sort >"$scratch/called"
    nm -D --defined-only -j build/bench/native | sort >"$scratch/defined"
    grep -qx rdma_connect "$scratch/called"
    same "$(comm -23 "$scratch/called" "$scratch/defined")" ""
}

test_wrong_arguments_are_refused() {
    fails 2 "not a row" build/bench/native nonsense
    fails 2 "not a work" build/bench/native nonsense 1
    fails 2 "not a number" build/bench/native sum 0
    ROUNDS=many fails 2 "not a number" build/bench/native sum
}

# The instructions of a work's requests, at both ends and in the NIC, without the setting up.
instructions() {
    timeout 300 valgrind -q --tool=callgrind --toggle-collect='timed_requests*' --callgrind-out-file="$scratch/profile" \
        build/bench/native "$1" 5000 || return
    awk '$1 == "totals:" && $2 > 5000 {print $2; found = 1} END {exit !found}' "$scratch/profile"
}

# costs_no_more WORK BASELINE. The 3% are for the library's timers, which run on under valgrind.
costs_no_more() {
    local work baseline
    work=$(instructions "$1")
    baseline=$(instructions "$2")
    [ $((100 * work)) -le $((103 * baseline)) ] || fail "$1 takes $work instructions, and $2 takes $baseline"
}

test_cost_does_not_grow_with_frames() { costs_no_more frames-call-32 call-32; }
test_cost_does_not_grow_with_requests_in_flight() { costs_no_more frames-alone-127 alone-3; }
test_cost_does_not_grow_with_idle_clients() { costs_no_more crowd-call-32 call-32; }

run_tests "$@"
