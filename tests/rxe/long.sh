#!/bin/bash
# The C tests and examples that take too long for `make test`, in a guest with Soft-RoCE.
export ADDR=192.0.2.1
status=0
build/tests/api replacing/ failovers/ unanswered/long_ admission/long_ || status=1
TEST_SECONDS=900 build/tests/api workers/long_ || status=1
TEST_SECONDS=900 build/tests/api load/a_thousand load/a_crowd sharing/long_ || status=1
taskset -c 0 build/tests/allocations allocations/none_in_blocking || status=1
tests/hosts/sandboxes.sh guest_long_ || status=1
tests/hosts/supervisors.sh slow_ || status=1
build/tests/api names/long_ || status=1
tests/rxe/unwind.sh gdb || status=1
tests/rxe/programs.sh long_ || status=1
tests/cache/cache.sh long_ || status=1
tests/rxe/examples.sh || status=1
exit $status
