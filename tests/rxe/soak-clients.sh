#!/bin/bash
# The far guest of the soak: clients of every kind on a lossy link, killed at random.
outcomes=/run/outcomes

# Run a client with $1 seconds to live, and note how it ended. Status 3 is a wrong answer.
try() {
    local output status=0 errors=/run/errors.$BASHPID
    output=$(timeout -s KILL "$1" "${@:3}" 2>"$errors") || status=$?
    if [ $status = 3 ] || [[ $output == "server ans"* && $output != "$2" ]]; then echo wrong
    elif [ $status = 0 ]; then echo right
    elif [ $status = 137 ]; then echo killed
    else echo "failed: $(head -n 1 "$errors" | cut -d';' -f1)"; fi >>$outcomes
}

sums() { try "$1" "server ans : $(($2 + 7))" "${@:3}" "$2" 7; }
ours() { sums "$1" $RANDOM build/client 192.0.2.1:20001; }
classic() { sums "$1" $RANDOM build/tests/classic original 192.0.2.1:20001; }
steady() { try $((4 * ${1%.*} + 1)) "" nice build/sumrdma-bench 192.0.2.1:20000; }
unsteady() { try 20 "" nice build/sumrdma-bench 192.0.2.1:20002; }

until [ -e "$JOB/ready" ]; do sleep 1; done
for _ in 1 2; do ours 20 & classic 20 & steady 20 & wait; done
touch "$JOB/warm"
until [ -e "$JOB/measured" ]; do sleep 1; done
tc qdisc replace dev eth0 root netem loss 2% delay 1ms 1ms
end=$((SECONDS + ${SOAK_SECONDS:-600}))
for client in ours ours classic steady unsteady; do
    while [ $SECONDS -lt $end ]; do $client $((RANDOM % 6)).$((1 + RANDOM % 9)); done 2>/dev/null &
done
wait
sort $outcomes | uniq -c >"$JOB/results"
touch "$JOB/done"
