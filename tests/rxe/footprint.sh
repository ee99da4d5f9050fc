#!/bin/bash
# What the process $1 holds: descriptors, memory, and RDMA objects. $2 names the kinds of memory.
set -euo pipefail
echo "descriptors $(find "/proc/$1/fd" -mindepth 1 | wc -l)"
grep -E "^(${2:-VmSize|VmData|VmPin}):" "/proc/$1/status"
for kind in pd cq qp mr cm_id; do
    echo "$kind $(rdma resource show $kind | grep -c " pid $1 ")"
done
