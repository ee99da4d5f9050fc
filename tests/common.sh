# shellcheck shell=bash
# What shell tests share. A test is a function named test_*. It runs in a subshell that ends at its
# first failure, with $scratch as an empty folder.
set -uo pipefail
PATH=$PATH:/usr/sbin:/sbin

# Run the tests whose names start with an argument, or all.
run_tests() {
    local name names prefix start verdict failed=0
    for prefix in "${@:-}"; do
        if ! names=$(compgen -A function "test_$prefix"); then
            echo "FAILED $(basename "$0" .sh)/$prefix: no test has such a name"
            failed=1
        fi
        for name in $names; do
            scratch=$(mktemp -d) start=$SECONDS
            (set -e; trap stop_started EXIT; "$name")
            # shellcheck disable=SC2181 # In a condition, set -e would not work.
            if [ $? = 0 ]; then verdict=ok; else verdict=FAILED; failed=1; fi
            echo "$verdict $(basename "$0" .sh)/${name#test_} ($((SECONDS - start)) s)"
            rm -rf "$scratch"
        done
    done
    return $failed
}

started=()
stop_started() {
    [ ${#started[@]} = 0 ] || { kill -KILL "${started[@]}"; wait "${started[@]}"; } 2>/dev/null || true
}

fail() { echo "$*" >&2; exit 1; }
same() { [ "$1" = "$2" ] || fail "got '$1', expected '$2'"; }

eventually() {
    local end=$((SECONDS + 30))
    until "$@"; do [ $SECONDS -lt $end ] || fail "never true: $*"; sleep 0.1; done
}

listening() { rdma resource show cm_id | grep "state LISTEN.* pid $1 " >/dev/null; }

# Start a server, with its output in $scratch/out and $scratch/err, and wait until it listens.
serve() {
    "$@" >"$scratch/out" 2>"$scratch/err" &
    server=$! started+=($!)
    eventually listening $server
}

# fails STATUS PATTERN COMMAND...: it prints nothing but one line, on standard error, that matches.
fails() {
    local status=0 output
    output=$("${@:3}" 2>"$scratch/line") || status=$?
    same "$status $output $(wc -l <"$scratch/line")" "$1  1"
    grep -q -- "$2" "$scratch/line" || fail "'$(cat "$scratch/line")' lacks '$2'"
}
