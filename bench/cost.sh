#!/bin/bash
# Instructions for one sum, client and server together: the count for twice as many sums, less the
# count for as many. It takes the arguments of bench/cost.rs, without the number of sums.
set -euo pipefail
sums=64000

count() {
    valgrind --tool=callgrind --callgrind-out-file=/dev/null --toggle-collect='<cost::Direct as*' \
        --toggle-collect='*Server<*::turn*' --collect-atstart=yes build/cargo/release/examples/cost "$@" 2>&1 |
        sed -n 's/.*Collected : //p'
}

once=$(count "$1" $sums "${2:-1}" "${3:-1}")
twice=$(count "$1" $((2 * sums)) "${2:-1}" "${3:-1}")
echo $(((twice - once + sums / 2) / sums))
