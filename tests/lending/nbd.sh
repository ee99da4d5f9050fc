#!/bin/bash
# The file server with nbdkit as its client, each with the usual 8 MiB of locked memory. For a guest.
. tests/common.sh

address=192.0.2.1:20050
disk=$JOB/disk
plugin=build/examples/nbdkit-sumrdma-plugin.so
limited=(prlimit --memlock=$((8 << 20)) setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock)
ip link set eth0 mtu 9000

start_server() { serve "${limited[@]}" env LD_PRELOAD=build/tests/slow_disk.so build/examples/file_server $address "$disk"; }

# start SIZE [ARGUMENT...]: nbdkit logs only with --foreground. Without, it forks, as it does for its users.
start() {
    rm -f "$disk"; truncate -s "$1" "$disk"
    start_server
    uri="nbd+unix:///?socket=$scratch/socket"
    "${limited[@]}" nbdkit -U "$scratch/socket" -P "$scratch/pid" $plugin $address "${@:2}" 2>"$scratch/log" &
    eventually test -s "$scratch/pid"
    nbdkit=$(cat "$scratch/pid") started+=("$nbdkit")
}

is_gone() { [ ! -e "/proc/$1/fd/0" ]; }

test_nbdcopy_copies_an_image_in_and_out() {
    start 12M
    same "$(nbdinfo --size "$uri")" $((12 << 20))
    head -c 12M /dev/urandom >"$disk"
    { head -c 7M /dev/urandom; head -c 1M /dev/zero; head -c 4M /dev/urandom; } >"$scratch/image"
    nbdcopy --flush "$scratch/image" "$uri"
    cmp "$scratch/image" "$disk"
    nbdcopy --request-size=$((1 << 20)) "$uri" "$scratch/copy"
    cmp "$scratch/image" "$scratch/copy"
    kill "$nbdkit"; eventually is_gone "$nbdkit"
    kill "$server"; wait "$server"
    same "$(cat "$scratch"/{out,err,log})" ""
}

# Each loop writes every block anew, and then checks it.
random_writes() {
    fio --name=test --ioengine=nbd --uri="$uri" --rw=randwrite --bsrange=4k-64k --iodepth=16 --size=8M \
        --verify=crc32c --verify_fatal=1 --verify_state_save=0 --output="$scratch/fio" "$@" || fail "$(cat "$scratch/fio")"
    grep -q 'READ: .*io=' "$scratch/fio"
}

test_fio_verifies_its_random_writes() {
    start 8M --foreground
    random_writes
    same "$(cat "$scratch"/{err,log})" ""
}

written() { awk '/^wchar/ {print $2}' "/proc/$server/io"; }
has_written() { [ "$(written)" -gt "$1" ]; }

test_fio_verifies_across_restarts_of_the_server() {
    local signal fio
    start 8M --foreground
    random_writes --loops=3 --randrepeat=0 & fio=$! started+=($!)
    for signal in KILL TERM KILL; do
        eventually has_written $((1 << 20))
        kill -$signal "$server"; wait "$server" 2>/dev/null || [ $signal = KILL ]
        start_server
    done
    wait "$fio"
    same "$(grep -c 'connecting to .* again' "$scratch/log")" 3
}

test_requests_fail_while_the_server_stays_away_and_work_once_it_is_back() {
    start 1M patience=5 --foreground
    kill "$server"; wait "$server"
    # nbdcopy hangs up at its first error. With more requests in flight, that can abort nbdkit 1.32.
    if nbdcopy --synchronous "$uri" "$scratch/copy" 2>"$scratch/line"; then fail "copied without a server"; fi
    grep -q 'Input/output error' "$scratch/line"
    grep -q 'nobody listens' "$scratch/log"
    head -c 1M /dev/urandom >"$disk"
    start_server
    nbdcopy "$uri" "$scratch/copy"
    cmp "$disk" "$scratch/copy"
}

test_both_say_what_went_wrong() {
    fails 2 "usage: " build/examples/file_server
    fails 1 "missing for direct I/O: No such file" build/examples/file_server $address "$JOB/missing"
    rm -f "$disk"; truncate -s 5000 "$disk"
    fails 1 "no multiple of 4096" build/examples/file_server $address "$disk"
    truncate -s 4096 "$disk"
    fails 1 "locked memory is too low" "${limited[@]}" prlimit --memlock=65536 build/examples/file_server $address "$disk"
    fails 1 "give server=" nbdkit -U "$scratch/socket" $plugin
    fails 1 "nobody listens" nbdkit -U "$scratch/socket2" $plugin $address
}

run_tests "$@"
