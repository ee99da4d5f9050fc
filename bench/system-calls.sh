#!/bin/bash
# The system calls of both ends for lone sums while spinning, on $ADDR: those of a run of six rounds,
# less those of a run of one. Prints: sums, writes (rxe's post), epoll_waits, others, and the
# milliseconds of the longer run.
set -euo pipefail
log=$(mktemp); trap 'rm "$log"' EXIT

count() {
    strace -f -c -U name,calls -o "$log" build/bench/pair "$ADDR" "$1" ours >/dev/null
    awk '{calls[$1] = $2} END {print calls["write"], calls["epoll_wait"], calls["total"]}' "$log"
}

read -r writes_1 glances_1 total_1 < <(count 1)
start=${EPOCHREALTIME//[!0-9]/}
read -r writes_6 glances_6 total_6 < <(count 6)
writes=$((writes_6 - writes_1)) glances=$((glances_6 - glances_1))
echo $((5 * 420)) $writes $glances $((total_6 - total_1 - writes - glances)) $(((${EPOCHREALTIME//[!0-9]/} - start) / 1000))
