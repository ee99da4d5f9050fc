/* A connected client and server of sumrdma. */
#pragma once
#include "work.h"

struct ends {
    sumrdma_client *client;
    sumrdma_server *server;
    size_t size;
    long depth;
    /* The caller's own buffers, for the calls that copy. */
    long *request, *reply;
};

/* Functions that release 1.0 lacks. They are looked up by name so that this program can measure that
 * release too, and are then NULL. */
extern struct newer {
    typeof(sumrdma_reserve) *reserve;
    typeof(sumrdma_commit) *commit;
    typeof(sumrdma_flush) *flush;
    typeof(sumrdma_set_deadline) *set_deadline;
    typeof(sumrdma_keep) *keep;
    typeof(sumrdma_finish) *finish;
} newer;

void find_newer_functions(void);

/* Gives a struct ends. */
void *connect_ends(const struct work *work);
void poll_server(void *ends);

/* Ends the process with the client's error line, unless the result is SUMRDMA_OK. */
#define SUCCEED(client, result) ((result) == SUMRDMA_OK ? (void)0 : FAIL("%s", sumrdma_client_error(client)))

/* Polls the client once, checks each answer against its tag, and gives their number. */
static inline size_t collect(sumrdma_client *client, size_t capacity)
{
    sumrdma_completion done[MOST_IN_FLIGHT];
    size_t count;
    SUCCEED(client, sumrdma_client_poll(client, done, capacity, &count));
    for (size_t i = 0; i < count; i++) {
        SUCCEED(client, done[i].result);
        CHECK(*(const long *)done[i].reply == (long)done[i].tag + 1);
    }
    return count;
}
