#!/bin/bash
# The near guest of the soak: a server that must end as it began, and one that is killed at random.
. tests/common.sh

test_no_wrong_answer_and_no_leak() {
    serve build/server --quiet :20001
    local sums=$server
    serve nice build/sumrdma-bench --serve :20000
    local calls=$server
    footprints() { tests/rxe/footprint.sh "$sums"; tests/rxe/footprint.sh "$calls"; }
    no_clients() { footprints >"$scratch/$1"; [ "$(grep -cx 'qp 0' "$scratch/$1")" = 2 ]; }
    idle() { sleep 15; eventually no_clients "$1"; }
    touch "$JOB/ready"
    until [ -e "$JOB/warm" ]; do sleep 1; done
    idle before
    tc qdisc replace dev eth0 root netem loss 2% delay 1ms 1ms
    touch "$JOB/measured"
    until [ -e "$JOB/calm" ]; do
        timeout -s KILL $((3 + RANDOM % 15)) nice build/sumrdma-bench --serve :20002 || true
    done 2>/dev/null
    tc qdisc del dev eth0 root
    idle after
    touch "$JOB/idle"
    until [ -e "$JOB/done" ]; do sleep 1; done
    diff "$scratch/before" "$scratch/after"
    cat "$JOB/results"
    awk -f tests/rxe/soak-verdict.awk "$JOB/results"
}

run_tests "$@"
