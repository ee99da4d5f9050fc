#!/bin/bash
# The programs, as their users run them, on the RDMA address $ADDR. Tests named guest_* and long_* count
# on the guest's own addresses and devices.
. tests/common.sh
host=$ADDR; [[ $ADDR != *:* ]] || host=[$ADDR]

# Operands, and what server and client print for them.
cases=("123 456 123 456 579" "-5 +3 -5 3 -2" "0x10 010 16 8 24" "4294967295 2 -1 2 1"
       "2147483647 1 2147483647 1 -2147483648" "-2147483648 0x80000001 -2147483648 -2147483647 1")

# pairing CLIENT...: that client gets every case right, and the running server prints each.
pairing() {
    local case a b seen_a seen_b sum printed=
    for case in "${cases[@]}"; do
        read -r a b seen_a seen_b sum <<<"$case"
        same "$(timeout 20 "$@" "$a" "$b"; echo "$?")" "server ans : $sum"$'\n'0
        printed+="client write $seen_a and $seen_b"$'\n'
    done
    eventually cmp -s "$scratch/out" <(printf %s "$printed")
}

test_any_our_client_and_our_server() { serve build/server; pairing build/client "$ADDR"; }
test_any_classic_client_and_our_server() { serve build/server; pairing build/tests/classic original "$host:20000"; }
test_any_tutorial_client_and_our_server() { serve build/server :20079; pairing build/tests/classic tutorial "$host:20079"; }
test_ipv4_our_client_and_classic_server() { serve build/tests/classic original 20000; pairing build/client "$ADDR"; }
test_ipv4_our_client_and_tutorial_server() { serve build/tests/classic tutorial 20079; pairing build/client "$ADDR:20079"; }
test_long_classic_client_and_classic_server() { serve build/tests/classic original 20000; pairing build/tests/classic original "$ADDR:20000"; }
test_long_our_client_and_late_server() { serve build/tests/classic late 20000; pairing build/client "$ADDR"; }

if [ -n "${CLASSIC_CLIENT:-}" ]; then
    test_ipv4_your_client_and_our_server() { serve build/server; pairing "$CLASSIC_CLIENT" "$ADDR"; }
fi
if [ -n "${CLASSIC_SERVER:-}" ]; then
    test_ipv4_our_client_and_your_server() { serve stdbuf -oL "$CLASSIC_SERVER"; pairing build/client "$ADDR"; }
fi

test_any_the_server_can_be_quiet_and_exits_0_on_a_signal() {
    for signal in INT TERM; do
        serve build/server --quiet "$host:20002"
        same "$(build/client "$host:20002" 1 2)" "server ans : 3"
        kill -$signal "$server"; wait "$server"
        same "$(cat "$scratch/out")" ""
    done
}

test_any_failures_name_cause_and_cure() {
    fails 1 ":20003 on .*: nobody listens there; start" build/client "$host:20003" 1 2
    serve build/server --clients 1 :20003
    fails 1 "port is in use; stop" build/server :20003
    fails 1 ":20003 on .*: the port is in use; stop" build/server "$host:20003"
    build/tests/hold "$host:20003" & started+=($!)
    eventually grep -q "client write" "$scratch/out"
    fails 1 " on .*: server full; try" build/client "$host:20003" 1 2
    kill -STOP "$server"
    fails 1 " on .*: no answer in time; check" build/client "$host:20003" 1 2
}

test_long_the_timeout_is_the_users_to_set() {
    serve build/server :20004
    kill -STOP "$server"
    build/client "$host:20004" -5 3 --timeout=60000 >"$scratch/patient" & local patient=$!; started+=($!)
    build/client "$host:20004" 1 2 &>/dev/null & local usual=$!; started+=($!)
    fails 1 "no answer in time; \|cannot be reached; " build/client --timeout 500 "$host:20004" -5 3
    kill -0 $usual || fail "the default timeout was no longer than 500 ms"
    if wait $usual 2>/dev/null; then fail "a stopped server answered"; fi
    kill -CONT "$server"; wait $patient
    same "$(cat "$scratch/patient")" "server ans : -2"
}

test_any_a_service_behind_a_proxy() {
    serve build/tests/shout :20010
    local back_end=$server
    serve build/examples/proxy :20011 "$host:20010"
    same "$(build/tests/shout "$host:20011" '%s green')" '%s green!'
    fails 1 "nothing to shout" build/tests/shout "$host:20011" ''
    kill $back_end; wait $back_end || true
    serve build/tests/shout :20010
    eventually build/tests/shout "$host:20011" red >"$scratch/reply" 2>/dev/null
    same "$(cat "$scratch/reply")" red!
}

test_any_threads_share_one_port_and_their_counters() {
    local i clients=()
    serve build/server --threads 3 --clients 6 :20020
    for i in 1 2 3 4 5 6; do build/tests/hold "$host:20020" & started+=($!) clients+=($!); done
    eventually awk 'END {exit NR != 6}' "$scratch/out"
    same "$(find "/proc/$server/task" -mindepth 1 -maxdepth 1 | wc -l)" 3
    fails 1 "server full" build/client "$host:20020" 1 2
    kill -USR1 "$server"
    eventually grep -q "requests=6 .* connections=6 connection_errors=0 refusals=1" "$scratch/err"
    kill "${clients[@]}"
    eventually build/client "$host:20020" 1 2 &>/dev/null
    build/tests/hold "$host:20020" & started+=($!)
    eventually awk 'END {exit NR != 8}' "$scratch/out"
    kill "$server"; wait "$server"
    same "$(grep -cvx 'client write [0-9]* and [0-9]*' "$scratch/out")" 0
    fails 2 "bad --threads; write a number from 1 to 64" build/server --threads 65
}

test_long_sumrdma_bench_prints_four_figures() {
    serve build/sumrdma-bench --serve :20030
    same "$(build/sumrdma-bench --quick "$host:20030" | grep -c '[1-9]\.[0-9]\|0\.[0-9]*[1-9]')" 4
}

test_long_sumrdma_bench_sweeps_sizes_and_depths() {
    serve build/sumrdma-bench --serve :20031
    build/sumrdma-bench "$host:20031" >"$scratch/figures"
    same "$(awk 'NR > 6 && $2 == 1 && $3 > 0 {print $1}' "$scratch/figures" | xargs)" "16 64 256 1024 4096 16384 65536 262144 1048576"
    same "$(awk '$1 == 16 {print $2}' "$scratch/figures" | xargs)" "1 4 16 64"
}

# Gives the depth, deadline, loan and pages of each row that has a rate.
bench_rows() { build/sumrdma-bench "$@" | awk 'NR > 1 && $7 > 0 {print $1, $2, $3, $4}' | paste -sd,; }

test_guest_sumrdma_bench_measures_deadlines_loans_and_pages() {
    serve build/sumrdma-bench --serve :20032
    same "$(bench_rows --rows "$host:20032")" "1 0 0 0,32 0 0 0,32 5000 0 0,32 0 4096 1,1 0 4096 256"
    same "$(bench_rows "$host:20032" --depth 63 --deadline=20000 --loan 8 --pages 3)" "63 20000 8 3"
    # It misses its deadline in mid-transfer, and the server's whole region is free again afterwards.
    fails 1 "deadline" build/sumrdma-bench --deadline 1 --loan 512 --pages 4096 "$host:20032"
    same "$(bench_rows --loan 2097152 "$host:20032")" "1 0 2097152 1"
}

test_guest_sumrdma_bench_refuses_a_bad_row() {
    local option
    for option in --depth={0,64,-1,1x,} --deadline={0,4294967296} --loan={0,12,2097160} --pages=0; do
        fails 2 "bad ${option%=*}; write" build/sumrdma-bench "$option" "$host"
    done
    fails 2 "add --loan" build/sumrdma-bench --pages 2 "$host"
    fails 2 "over 2 MiB at once" build/sumrdma-bench --loan 4096 --pages 256 --depth 3 "$host"
    fails 2 "do not go together" build/sumrdma-bench --rows --depth 2 "$host"
    fails 2 "usage:" build/sumrdma-bench "$host" --depth
}

test_guest_safe_rust_shares_pools_between_threads() {
    timeout 60 build/cargo/release/examples/pools "$ADDR"
}

test_any_the_rust_example() {
    same "$(build/cargo/release/examples/sum "$ADDR" | xargs)" "579 [5, 0, 0, 0]"
}

test_any_rust_callers_wait_on_as_fd() { build/cargo/release/examples/as_fd "$ADDR"; }

test_guest_the_readme_programs() {
    serve build/docs/README-2
    same "$(build/docs/README-1)" 579
}

test_guest_programs_built_on_the_installed_library() {
    local program consumers=${CONSUMERS:-build/consumers}
    serve build/consumers/server
    for program in "$consumers"/add-*; do same "$program $("$program" "$ADDR" | sed -n 1p)" "$program 579"; done
    for program in "$consumers"/move-*; do same "$program $("$program" "$ADDR:20063")" "$program 300000"; done
}

test_guest_names_and_ipv6() {
    serve build/server
    printf '2001:db8::99 both\n192.0.2.1 both\n2001:db8::1 six\n' >"$scratch/hosts"
    mount --bind "$scratch/hosts" /etc/hosts
    for name in both six:20000 2001:db8::1 '[2001:db8::1]:20000'; do build/client "$name" 1 2; done >"$scratch/sums" || true
    umount /etc/hosts
    same "$(grep -c '^server ans : 3$' "$scratch/sums")" 4
}

test_guest_failures_of_addresses_and_memory() {
    fails 1 "nowhere.invalid: unknown host; check" build/client nowhere.invalid 1 2
    fails 1 "localhost.*no RDMA device serves this address; .*192.0.2.1" build/client localhost 1 2
    fails 1 "localhost: no RDMA device serves this address; .*192.0.2.1" build/server localhost
    fails 1 "no RDMA device serves this address; .*192.0.2.1" build/server 192.0.2.200
    cp build/sumrdma-{client,server} "$scratch"; chmod 755 "$scratch"
    as_user() { prlimit --memlock="$1" setpriv --reuid 65534 "${@:2}" 2>"$scratch/raw"; }
    # libibverbs prints a warning of its own about a limit of 32 KiB or less.
    quietly() { as_user "$@" || { local status=$?; grep -v '^libibverbs: \|^    This' "$scratch/raw" >&2; return "$status"; }; }
    fails 1 "on rxe0: locked memory is too low: the limit is 0 KiB and the need at least 4 KiB; raise" \
        quietly 0 "$scratch/sumrdma-client" "$ADDR" 1 2
    fails 1 "this port needs root; choose" quietly 65536 "$scratch/sumrdma-server" :80
}

test_long_64_clients_at_once_beside_an_idle_and_a_killed_one() {
    local clients=() i
    serve build/server
    build/tests/hold "$ADDR" & started+=($!)
    build/tests/hold "$ADDR" & local killed=$!
    eventually awk 'END {exit NR != 2}' "$scratch/out"
    kill -STOP $killed; started+=("$killed")
    for i in $(seq 64); do build/client "$ADDR" "$i" 1000 >"$scratch/$i" & clients+=($!) started+=($!); done
    { kill -KILL $killed; wait $killed; } 2>/dev/null || true
    for i in $(seq 64); do
        wait "${clients[i - 1]}"
        same "$(cat "$scratch/$i")" "server ans : $((i + 1000))"
    done
    same "$(wc -l <"$scratch/out")" 66
}

# Each client stalls once, for longer than its default timeout, in another step of its own start-up.
test_long_a_client_whose_own_start_up_outlasts_the_timeout() {
    local step steps=(rdma_create_event_channel rdma_get_cm_event ibv_create_cq ibv_reg_mr) clients=()
    serve build/server
    for step in "${steps[@]}"; do
        STALL=$step LD_PRELOAD=build/tests/stall.so build/client "$ADDR" 1 2 &>"$scratch/$step" & clients+=($!)
    done
    wait "${clients[@]}" || true
    same "$(cd "$scratch"; cat "${steps[@]}")" "$(printf 'stalled in %s\nserver ans : 3\n' "${steps[@]}")"
}

# With the kernel's own value, each lost packet would cost many times as long.
test_guest_both_ends_send_again_after_134_ms() {
    serve env LD_PRELOAD=build/tests/ack_timeout.so build/server
    same "$(LD_PRELOAD=build/tests/ack_timeout.so build/client "$ADDR" 1 2 2>&1 | xargs)" "ack timeout 17 server ans : 3"
    same "$(grep '^ack timeout' "$scratch/err")" "ack timeout 17"
}

test_guest_an_idle_server_does_not_run() {
    serve build/server
    build/client "$ADDR" 1 2 >/dev/null
    sleep 2
    local before; before=$(grep ctxt "/proc/$server/status"; cut -d' ' -f14,15 "/proc/$server/stat")
    sleep 3
    same "$(grep ctxt "/proc/$server/status"; cut -d' ' -f14,15 "/proc/$server/stat")" "$before"
}

test_long_spinning_makes_no_system_call_but_the_post_and_a_glance() {
    local writes glances others milliseconds sums
    read -r sums writes glances others milliseconds < <(bench/system-calls.sh)
    [ "$sums" -gt 0 ]; [ "$writes" -ge "$sums" ]
    if [ "$writes" -gt $((2 * sums + 100)) ] || [ "$glances" -gt $((2 * milliseconds)) ] || [ "$others" -gt 200 ]; then
        fail "$sums sums: $writes writes, $glances glances in $milliseconds ms, $others others"
    fi
}

test_deviceless_both_programs_say_so() {
    fails 1 "no RDMA device; .*rdma link add" build/client 192.0.2.1 1 2
    fails 1 "no RDMA device; .*rdma link add" build/server
}

test_deviceless_then_make_rxe_makes_one() {
    fails 2 "Name an interface" tools/make-rxe
    same "$(make -s rxe NETDEV=eth0 | cut -d' ' -f2)" rxe_eth0/1
    same "$(make -s rxe NETDEV=eth0 | cut -d' ' -f2)" rxe_eth0/1
    serve build/server
    same "$(build/client 192.0.2.1 1 2)" "server ans : 3"
    stop_started
    rdma link delete rxe_eth0
}

run_tests "$@"
