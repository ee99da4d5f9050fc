#!/bin/bash
# Drop IPv4 packets of 2,048 to 8,191 bytes as they reach eth0, as a switch without jumbo frames would.
# `tc qdisc del dev eth0 ingress` ends that.
#
# A smaller MTU at the sender is no substitute: Soft-RoCE in Linux 6.1 then retries without a pause,
# which can stall a guest with one CPU for most of a minute.
set -eu
tc qdisc add dev eth0 ingress
for length_bit in 0x0800 0x1000; do
    tc filter add dev eth0 ingress protocol ip u32 match u16 $length_bit $length_bit at 2 action drop
done
