#!/bin/bash
# The block store, as a user with the usual 8 MiB of locked memory, and the server's systemd unit. For a guest.
. tests/common.sh

as_user=(prlimit --memlock=$((8 << 20)) setpriv --reuid 65534 env "LD_LIBRARY_PATH=.")

# Only root may be able to read the tree, so the user gets copies.
enter_scratch() {
    cp build/examples/block_store build/libsumrdma.so.1 "$scratch"
    chmod 777 "$scratch"; cd "$scratch" || exit
}

test_block_store_copies_files_of_any_size() {
    enter_scratch
    : >file
    serve "${as_user[@]}" ./block_store serve :20050 file
    for size in 0 1 16384 3000001; do
        head -c $size /dev/urandom >file
        "${as_user[@]}" ./block_store fetch "$ADDR:20050" copy
        cmp file copy
    done
    kill "$server"; wait "$server"
    same "$(cat out err)" ""
}

test_block_store_serves_six_clients_at_once() {
    local i clients=()
    enter_scratch
    head -c 1200000 /dev/urandom >file
    serve "${as_user[@]}" ./block_store serve :20050 file
    # Each waits, connected, to open its copy, so all six hold their buffers at once.
    for i in 1 2 3 4 5 6; do
        mkfifo -m 666 "pipe$i"
        "${as_user[@]}" ./block_store fetch "$ADDR:20050" "pipe$i" & clients+=($!) started+=($!)
    done
    connections() { [ "$(rdma resource show qp | grep -c "state RTS.* pid $server ")" = "$1" ]; }
    eventually connections 6
    fails 1 "server full" "${as_user[@]}" ./block_store fetch "$ADDR:20050" copy
    { kill "${clients[@]}"; wait "${clients[@]}"; } 2>/dev/null || true
    eventually connections 0
    clients=()
    for i in 1 2 3 4 5 6; do
        "${as_user[@]}" ./block_store fetch "$ADDR:20050" "copy$i" & clients+=($!) started+=($!)
    done
    for i in 1 2 3 4 5 6; do wait "${clients[i - 1]}"; cmp file "copy$i"; done
}

test_block_store_says_what_went_wrong() {
    enter_scratch
    fails 2 "usage: " "${as_user[@]}" ./block_store
    fails 1 "missing: No such file" "${as_user[@]}" ./block_store serve :20050 missing
    fails 1 "nobody listens" "${as_user[@]}" ./block_store fetch "$ADDR:20050" copy
    serve "${as_user[@]}" ./block_store serve :20050 .
    fails 1 "cannot read its file" "${as_user[@]}" ./block_store fetch "$ADDR:20050" copy
    kill "$server"; wait "$server"

    truncate -s 100G file
    serve "${as_user[@]}" ./block_store serve :20050 file
    { eventually test -s copy; kill "$server"; } &
    fails 1 "shut down without serving" "${as_user[@]}" ./block_store fetch "$ADDR:20050" copy
    wait "$server"
}

# No systemd runs here. This runs the unit's command as it would: not as root, and stopped by SIGTERM.
test_the_units_command_serves_and_stops() {
    local command unit=c-examples/sumrdma-server.service
    grep -qx 'LimitMEMLOCK=infinity' $unit
    read -ra command < <(sed -n 's,^ExecStart=/usr/local/bin/,,p' $unit)
    cp "build/${command[0]}" "$scratch"; chmod 755 "$scratch"
    serve prlimit --memlock=unlimited setpriv --reuid 65534 "$scratch/${command[0]}" "${command[@]:1}"
    same "$(build/client "$ADDR" 123 456)" "server ans : 579"
    kill "$server"; wait "$server"
}

run_tests "$@"
