#!/bin/bash
# Everything that runs in one guest with Soft-RoCE. The guest starts without a device.
export ADDR=192.0.2.1
status=0
tests/rxe/programs.sh deviceless_ || status=1
tests/rxe/check.sh deviceless_ || status=1
tests/hosts/sandboxes.sh deviceless_ || status=1
build/tests/api deviceless/ || status=1
rdma link add rxe0 type rxe netdev eth0
tests/rxe/harmless.sh || status=1
tests/rxe/programs.sh guest_ || status=1
tests/rxe/check.sh guest_ || status=1
tests/cache/cache.sh quick_ || status=1
tests/hosts/sandboxes.sh guest_quick_ || status=1
tests/hosts/supervisors.sh quick_ || status=1
build/tests/api names/quick_ || status=1
tests/rxe/unwind.sh backtrace cancel || status=1
tests/vendors/run quick || status=1
# One CPU: on a busy host, waking the other emulated CPU can take milliseconds for each request.
taskset -c 0 build/tests/allocations allocations/none_through allocations/none_in_deadlines || status=1
build/tests/api deadlines/on_roce_ copies/ signals/ unanswered/quick_ workers/quick_ fairness/ idling/ guide/ || status=1
build/tests/api sharing/{a,e,m,t} admission/{a,on_roce_} causes/on_roce_ dropping/on_roce_ windows/every windows/a_full || status=1
build/tests/stack stack/ || status=1
build/tests/api pages/ cures/ || status=1
tests/lending/run quick || status=1
build/tests/api load/a_million load/memory load/more_clients || status=1
build/tests/api classic/on_roce_ bad_clients/ bad_servers/ process/ hosts/ addresses/ devices/ || status=1
exit $status
