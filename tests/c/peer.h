/* For tests between two guests. $ADDR is the other guest, which runs tests/rxe/peer.sh. */
#pragma once
#include "harness.h"

/* Outlasts lost connection packets, which the kernel sends again after about 4 s. */
#define PATIENT OPTIONS(.timeout_ms = 20000)

/* Runs a command in the other guest, which gives it 40 s. It must succeed. */
static inline void on_peer(const char *command)
{
    FILE *file = fopen("/run/job/writing", "w");
    CHECK(file && fputs(command, file) >= 0 && !fclose(file) && !rename("/run/job/writing", "/run/job/command"));
    while (!access("/run/job/command", F_OK))
        usleep(10000);
    if (unlink("/run/job/succeeded"))
        FAIL("failed on the peer: %s", command);
}

static inline void on_both(const char *command)
{
    shell(command);
    on_peer(command);
}
