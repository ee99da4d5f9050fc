#!/bin/bash
# The near guest of the network tests. Those that wait for seconds run only with the argument "all".
export ADDR=192.0.2.2
status=0
trap 'touch "$JOB/done"' EXIT

# Some kernels, such as 6.12.122, stop Soft-RoCE's connection manager for good when its interface is
# set down, with no program running. This tries that on a spare device, and prints what is left.
manager_after_a_link_down() {
    ip link add spare up type dummy && rdma link add rxe1 type rxe netdev spare && ip link set spare down &&
        rdma resource show qp link rxe1/1 | grep -o 'GSI state [A-Z]*'
    rdma link delete rxe1; ip link delete spare
}

until [ -e "$JOB/ready" ]; do sleep 0.1; done
if [ "$1" != all ]; then
    build/tests/api neighbours/the_ network/loss_ network/a_host_ network/an_outage_ network/a_congested_ || status=1
    tests/rxe/loss.sh quick_ || status=1
    exit $status
fi
tests/rxe/check.sh pair_ || status=1
build/tests/api neighbours/ network/ || status=1
manager=$(manager_after_a_link_down)
case $manager in
'GSI state RTS')
    build/tests/api link_down/connections_fail_and_new_ones_work || status=1 ;;
'GSI state ERR')
    echo "NOT TESTED connecting after a link down: Soft-RoCE in Linux $(uname -r) does not recover from one"
    build/tests/api link_down/connections_fail_and_new_ones_time_out || status=1 ;;
*)
    echo "FAILED link_down/: a spare device says '$manager'"; status=1 ;;
esac
exit $status
