#!/bin/bash
# The far guest of the soak: clients of every kind on a lossy link, killed at random.
outcomes=/run/outcomes

# try SECONDS ANSWER COMMAND...: run a client with so long to live, and note how it ended, under
# $phase and $kind. Status 3 is a wrong answer.
try() {
    local output outcome status=0 errors=/run/errors.$BASHPID
    output=$(timeout -s KILL "$1" "${@:3}" 2>"$errors") || status=$?
    if [ $status = 3 ] || [[ -n $2 && (-n $output || $status = 0) && $output != "$2" ]]; then outcome=wrong
    elif [ $status = 0 ]; then outcome=right
    elif [ $status = 137 ]; then outcome=killed
    else outcome="failed $(head -n 1 "$errors" | cut -d';' -f1)"; fi
    echo "$phase $kind $outcome" >>$outcomes
}

sums() { try "$1" "server ans : $(($2 + 7))" "${@:3}" "$2" 7; }
ours() { sums "$1" $RANDOM build/client 192.0.2.1:20001; }
classic() { sums "$1" $RANDOM build/tests/classic original 192.0.2.1:20001; }
steady() { try $((4 * ${1%.*} + 1)) "" nice build/sumrdma-bench --quick 192.0.2.1:20000; }
unsteady() { try 20 "" nice build/sumrdma-bench --quick 192.0.2.1:20002; }

one_of_each() { for kind in ours classic steady; do $kind 20 & done; wait; }

until [ -e "$JOB/ready" ]; do sleep 1; done
phase=before; one_of_each; one_of_each
touch "$JOB/warm"
until [ -e "$JOB/measured" ]; do sleep 1; done
tc qdisc replace dev eth0 root netem loss 2% delay 1ms 1ms
phase=lossy end=$((SECONDS + ${SOAK_SECONDS:-600}))
for kind in ours ours classic steady unsteady; do
    while [ $SECONDS -lt $end ]; do $kind $((RANDOM % 6)).$((1 + RANDOM % 9)); done 2>/dev/null &
done
wait
tc qdisc del dev eth0 root
touch "$JOB/calm"
until [ -e "$JOB/idle" ]; do sleep 1; done
phase=after; one_of_each
sort $outcomes | uniq -c >"$JOB/results"
touch "$JOB/done"
