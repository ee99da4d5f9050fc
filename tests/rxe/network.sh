#!/bin/bash
# The near guest of the network tests.
trap 'touch "$JOB/done"' EXIT
until [ -e "$JOB/ready" ]; do sleep 0.1; done
ADDR=192.0.2.2 build/tests/api network/
