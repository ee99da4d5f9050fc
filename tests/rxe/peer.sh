#!/bin/bash
# The far guest of the network tests: two servers, and a shell for the commands that they leave.
build/server --quiet 2>>/run/errors &
build/server --quiet --clients 1 :20001 2>>/run/errors.20001 &
until [ "$(rdma resource show cm_id | grep -c 'LISTEN.*server')" -ge 2 ]; do sleep 0.1; done
touch "$JOB/ready"
until [ -e "$JOB/done" ]; do
    if [ -e "$JOB/command" ]; then
        rm -f "$JOB/succeeded"
        timeout 40 bash "$JOB/command" && touch "$JOB/succeeded"
        rm "$JOB/command"
    fi
    sleep 0.2
done
# The near guest sees only that this one has stopped answering.
dmesg | sed -n '/WARNING:\|BUG:/,+25p'
