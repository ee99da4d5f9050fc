#!/bin/bash
# sumrdma-check. Tests named deviceless_* run in a guest before it has a device, guest_* after, any_*
# on any RDMA address $ADDR, and pair_* in a guest whose neighbour runs tests/rxe/peer.sh.
. tests/common.sh
ADDR=${ADDR:-192.0.2.1}
host=$ADDR; [[ $ADDR != *:* ]] || host=[$ADDR]

# report COMMAND...: keep its output and its exit status for `said`.
report() {
    status=0
    "$@" >"$scratch/report" 2>&1 || status=$?
}

# said STATUS PATTERN...: the report had that status, and a line that matches each pattern.
said() {
    local pattern
    for pattern in "${@:2}"; do
        grep -q -- "$pattern" "$scratch/report" || fail "$(sed 's/^/  | /' "$scratch/report")"$'\n'"lacks '$pattern'"
    done
    same "$status" "$1"
}

lines() { grep -c -- "$1" "$scratch/report" || true; }

# as_user LOCKED_BYTES: sumrdma-check without root.
as_user() {
    cp build/sumrdma-check "$scratch"; chmod 755 "$scratch"
    prlimit --memlock="$1" setpriv --reuid 65534 "$scratch/sumrdma-check" "${@:2}"
}

test_deviceless_it_says_so() {
    report build/sumrdma-check
    said 1 "^FAIL no RDMA device; .*rdma link add" "^1 check failed"
    report build/sumrdma-check "$host:port"
    said 2 "^FAIL .*bad port"
}

test_any_help_version_and_wrong_arguments() {
    [[ $(build/sumrdma-check --help) == "usage: sumrdma-check "* ]]
    same "$(build/sumrdma-check --version)" "sumrdma check $(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)"
    fails 2 "^usage: " build/sumrdma-check --serve
    fails 2 "^usage: " build/sumrdma-check one two
    report build/sumrdma-check "$host:port"
    said 2 "^FAIL .*port"
}

test_any_every_size_is_verified() {
    serve build/sumrdma-bench --serve :20050
    report build/sumrdma-check "$host:20050"
    said 0 "^ok  *connected to " "^ok  *8 bytes " "^ok  *65536 bytes each way" "^All is well"
    same "$(lines "^ok .* bytes ")" 14
}

test_any_no_server_and_another_program() {
    report build/sumrdma-check "$host:20051"
    said 1 "^FAIL .*:20051.*nobody listens there; .*sumrdma-bench --serve"
    serve build/server --quiet :20051
    report build/sumrdma-check "$host:20051"
    said 1 "^FAIL that server is another program; run"
}

test_any_one_wrong_byte() {
    serve build/tests/check-server
    report build/sumrdma-check "$host:20052"
    said 1 "^ok  *2048 bytes each way" "^FAIL 4096 bytes: the answer has wrong bytes"
}

test_guest_a_sound_machine() {
    report as_user $((8 << 20))
    said 0 "Linux $(uname -r) on " "port 1: RoCE, active, RDMA MTU 1024" " 192.0.2.1 on eth0, MTU 1500" \
        " 2001:db8::1 on eth0" "^ok  *rxe0 port 1 is ready" "locked memory is limited to 8192 KiB" "^All is well"
    same "$(lines '^note\|^FAIL')" 0
}

test_guest_too_little_locked_memory() {
    report as_user 65536
    said 1 "^FAIL rxe0 port 1: locked memory is too low: the limit is 64 KiB .*; raise .ulimit -l" "^1 check failed"
    report as_user $((2 << 20))
    said 1 "^FAIL rxe0 port 1: locked memory is too low: the limit is 2048 KiB"
    report as_user 0
    said 1 "^FAIL rxe0 port 1: locked memory is too low: the limit is 0 KiB"
    # The limit does not bind root.
    report prlimit --memlock=65536 build/sumrdma-check
    said 0 "locked memory is limited to 64 KiB"
}

test_guest_a_second_port_that_is_not_ready_is_only_a_note() {
    trap 'sysctl -q net.ipv4.conf.all.arp_ignore=0; rdma link delete rxe7; ip link delete eth7' EXIT
    ip link add eth7 type dummy; ip link set eth7 addrgenmode none
    rdma link add rxe7 type rxe netdev eth7
    report build/sumrdma-check
    said 0 "^note rxe7 port 1 is down; check the cable"
    ip link set eth7 up
    report build/sumrdma-check
    said 0 "^note rxe7 port 1 has no IP address; give"
    ip addr add 192.0.2.70/24 dev eth7 noprefixroute
    report build/sumrdma-check
    said 0 "^ok  *rxe7 port 1 is ready" "^note 192.0.2.1 and 192.0.2.70 share a subnet.*arp_ignore=1"
    sysctl -q net.ipv4.conf.all.arp_ignore=1
    report build/sumrdma-check
    same "$status $(lines '^note')" "0 0"
    chmod 600 "/dev/infiniband/$(grep -l rxe7 /sys/class/infiniband_verbs/*/ibdev | cut -d/ -f5)"
    report as_user unlimited
    said 0 "^ok  *rxe0 port 1 is ready" "^note 192.0.2.70: no permission to open"
}

on_peer() {
    echo "$1" >"$JOB/writing"; mv "$JOB/writing" "$JOB/command"
    eventually test ! -e "$JOB/command"
}

restore_mtus() {
    ip link set eth0 mtu 1500
    on_peer "ip link set eth0 mtu 1500; tc qdisc del dev eth0 ingress; kill \$(cat /run/bench-pid)"
}

test_pair_unequal_mtus() {
    trap restore_mtus EXIT
    on_peer "build/sumrdma-bench --serve :20050 2>/run/bench-log & echo \$! >/run/bench-pid
             until [ -s /run/bench-log ]; do sleep 0.1; done"
    # Two ends of this release agree on the smaller of their own.
    ip link set eth0 mtu 9000
    report build/sumrdma-check 192.0.2.2:20050
    said 0 "RDMA MTU 4096" "^ok  *65536 bytes "

    # Neither can know of a smaller one on the way, such as a switch's.
    on_peer "ip link set eth0 mtu 9000; tests/rxe/drop-jumbo-packets.sh"
    report build/sumrdma-check 192.0.2.2:20050
    said 1 "^ok  *1024 bytes " "^FAIL unequal MTUs: requests of 1024 bytes pass, and those of 2048 do not; give"
}

run_tests "$@"
