#!/bin/bash
# Measure on the RDMA address $ADDR, with the client on CPU 0 and the server on CPU 1. Prints lines of
# "round kind microseconds [99th percentile]"; the kinds of one round ran next to each other.
# Lines of "took kind seconds" tell how much of the run went to each of the other projects' tools.
set -uo pipefail
PATH=$PATH:/usr/sbin:/sbin
rounds=${ROUNDS:-15} work=$(mktemp -d); trap 'rm -r "$work"' EXIT

# The device of the address, and that address's entry in its table of RoCE v2 GIDs.
device=$(build/client "$ADDR:1" 0 0 2>&1 | sed -n 's/.* on \([^ ]*\): .*/\1/p')
gid=$(ibv_devinfo -d "$device" -v | sed -n "s/.*GID\[ *\([0-9]*\)\].*[:[:space:]]$ADDR, RoCE v2/\1/p")
perftest=(-d "$device" -x "${gid:-0}" -F -N) ucx=(-x rc_verbs -d "$device:1" -s 8 -w 100 -f)
echo "machine $device, Linux $(uname -r), $(nproc) CPUs"

pair() { build/bench/pair "$ADDR" "${@:2}" | sed "s/^/$1/"; }
listening() { [[ $(rdma resource show cm_id | grep LISTEN; ss -ltnp) =~ pid[=\ ]$1[,\ ] ]]; }

# peer KIND AWK SERVER... -- CLIENT...: run another project's benchmark, and read its client's output.
peer() {
    local kind=$1 reader=$2 server=() pid start=$SECONDS
    shift 2
    until [ "$1" = -- ]; do server+=("$1"); shift; done
    taskset -c 1 "${server[@]}" &>"$work/server" & pid=$!
    for _ in $(seq 50); do listening $pid 2>/dev/null && break; sleep 0.1; done
    if timeout 30 taskset -c 0 "${@:2}" &>"$work/client" && awk "$reader" "$work/client" | grep '^[0-9]' >"$work/figure"; then
        echo "$round $kind $(tail -n 1 "$work/figure")"
    else
        echo "failed $kind $(tail -n 1 "$work/client")"
    fi
    { kill $pid; wait $pid; } 2>/dev/null
    echo "took $kind $((SECONDS - start))"
}

# Our figures for a round of peers: the means of a few rounds of our own, after one to warm up.
ours() {
    build/bench/pair "$ADDR" $(($1 + 1)) "${@:2}" | awk -v round="$round" '$1 > 1 {time[$2] += $3; tail[$2] += $4; n[$2]++}
        END {for (kind in n) print round, kind "_beside", time[kind] / n[kind], tail[kind] / n[kind]}'
}

whole_process() {
    local start=${EPOCHREALTIME//[!0-9]/}
    [ "$(taskset -c 0 "${@:2}" 123 456)" = "server ans : 579" ] || { echo "failed $1 no right answer"; return; }
    echo "$round $1 $((${EPOCHREALTIME//[!0-9]/} - start))"
}

pair a $((14 * rounds)) ours defaults plain
pair b $((3 * rounds)) ours crowd original
pair c $((2 * rounds)) one_cpu one_cpu_no_spin

# The latency tools print half a round trip.
# shellcheck disable=SC2016 # The dollars are awk's.
{
    stream=(-S 8 -C 1 -I 2000) fabric=(fi_pingpong -p verbs -e msg -S 8 -I 2000)
    small=(ib_write_bw "${perftest[@]}" -s 8 -n 8192 -l 128 -Q 128 -t 512) large=(ib_write_bw "${perftest[@]}" -s 65536 -n 100)
    libfabric() { peer libfabric '$1 == 8 {print 2 * $7}' "${fabric[@]}" -- "${fabric[@]}" "$ADDR"; }
    rsocket() { peer rsocket '$1 == "custom" {print 2 * $NF}' rstream -b "$ADDR" "${stream[@]}" -- rstream -s "$ADDR" "${stream[@]}"; }
    ucx() { peer ucx '$1 == 2000 {print 2 * $4, 2 * $2}' ucx_perftest -- ucx_perftest "$ADDR" -t am_lat "${ucx[@]}" -n 2000 -R 99; }
    tcp() {
        local tcp=(rstream -T s -p "$1" "${stream[@]}")
        peer tcp '$1 == "custom" {print 2 * $NF}' "${tcp[@]}" -b "$ADDR" -- "${tcp[@]}" -s "$ADDR"
    }
    perftest_large() { peer perftest_large '$1 == 65536 {print 65536 / 1.048576 / $4}' "${large[@]}" -- "${large[@]}" "$ADDR"; }
    ucx_rate() { peer ucx_rate '$1 == 8000 {print 1e6 / $NF}' ucx_perftest -- ucx_perftest "$ADDR" -t am_bw "${ucx[@]}" -n 8000; }
    rsocket_rate() {
        peer rsocket_rate '$1 == "custom" {print $NF}' rstream -b "$ADDR" -S 8 -C 1000 -I 4 -- rstream -s "$ADDR" -S 8 -C 1000 -I 4
    }
    perftest_rate() { peer perftest_rate '$1 == 8 {print 1 / $5}' "${small[@]}" -- "${small[@]}" "$ADDR"; }
}

# One run of ours stands between two peers, and so is next to both.
for number in $(seq "$rounds"); do
    round=d$number
    libfabric
    ours 4 ours plain
    rsocket

    round=e$number
    ucx
    ours 4 ours plain
    # TCP has no target, and the rates are far from theirs, so the fewest rounds that give an interval will do.
    if [ "$number" -le 6 ]; then
        tcp $((7500 + number))
        ucx_rate
        rsocket_rate
        perftest_rate
        ours 2 submit add_many
    fi

    round=f$number
    perftest_large
    ours 1 large in_place
done

taskset -c 1 build/sumrdma-server --quiet :20000 2>/dev/null & servers=($!)
taskset -c 1 build/tests/classic original 20001 >/dev/null & servers+=($!)
sleep 2
for round in $(seq -f g%g $((5 * rounds))); do
    whole_process process build/sumrdma-client "$ADDR"
    whole_process classic_process build/tests/classic original "$ADDR:20001"
done
kill "${servers[@]}"
echo "calls $(bench/system-calls.sh)"
