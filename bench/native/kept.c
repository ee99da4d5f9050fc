/* Requests that a worker answers, through sumrdma and with plain verbs. One thread is the client and the
 * server, and hands each request through a ring to a worker that spins on another core. */
#include "ends.h"
#include "plain.h"
#include <stdatomic.h>

enum { METHOD = 1 };

/* Counts of requests since the start. Only the worker writes `finished`. */
struct progress {
    alignas(64) atomic_long handed_over;
    alignas(64) atomic_long finished;
};

static long read_count(atomic_long *count)
{
    return atomic_load_explicit(count, memory_order_acquire);
}

static void advance(atomic_long *count, long by)
{
    atomic_store_explicit(count, read_count(count) + by, memory_order_release);
}

struct keeper {
    struct ends *ends;
    struct progress progress;
    alignas(64) sumrdma_request ring[MOST_IN_FLIGHT];
};

static int hand_over(void *state, sumrdma_request *request)
{
    struct keeper *keeper = state;
    CHECK(!newer.keep(keeper->ends->server, request));
    keeper->ring[read_count(&keeper->progress.handed_over) % MOST_IN_FLIGHT] = *request;
    advance(&keeper->progress.handed_over, 1);
    return SUMRDMA_LATER;
}

static void *set_up(const struct work *work)
{
    struct keeper *keeper = allocate_pages(sizeof *keeper);
    keeper->ends = connect_ends(work);
    CHECK(!sumrdma_on_call(keeper->ends->server, hand_over, keeper));
    return keeper;
}

static void work(void *state)
{
    struct keeper *keeper = state;
    long next = read_count(&keeper->progress.finished);
    if (next == read_count(&keeper->progress.handed_over))
        return;
    const sumrdma_request *request = &keeper->ring[next % MOST_IN_FLIGHT];
    answer(request->data, request->reply);
    CHECK(!newer.finish(keeper->ends->server, request->ticket, SUMRDMA_OK, request->size));
    advance(&keeper->progress.finished, 1);
}

static void request(void *state, long count)
{
    const struct ends ends = *((struct keeper *)state)->ends;
    for (long sent = 0, ended = 0; ended < count; ended += collect(ends.client, ends.depth)) {
        for (; sent - ended < ends.depth && sent < count; sent++) {
            void *bytes;
            SUCCEED(ends.client, newer.reserve(ends.client, ends.size, ends.size, &bytes));
            *(long *)bytes = sent;
            SUCCEED(ends.client, newer.commit(ends.client, METHOD, ends.size, sent));
        }
        sumrdma_server_poll(ends.server);
    }
}

/* With one worker requests finish in order, so a request's number says where its buffers are. */
struct plain_keeper {
    struct plain_ends *ends;
    /* The worker's copy, on a cache line that nobody writes. */
    struct plain_end server;
    size_t slot_mask;
    struct progress progress;
};

static size_t offset_of(const struct plain_keeper *keeper, long number)
{
    return (number & keeper->slot_mask) * keeper->server.size;
}

static void *set_up_plain(const struct work *work)
{
    struct plain_keeper *keeper = allocate_pages(sizeof *keeper);
    keeper->ends = connect_plain_ends(work);
    keeper->server = keeper->ends->server;
    keeper->slot_mask = work->depth - 1;
    CHECK((work->depth & keeper->slot_mask) == 0);
    return keeper;
}

static void work_plain(void *state)
{
    struct plain_keeper *keeper = state;
    long next = read_count(&keeper->progress.finished);
    if (next == read_count(&keeper->progress.handed_over))
        return;
    size_t offset = offset_of(keeper, next);
    answer(keeper->server.incoming + offset, keeper->server.outgoing + offset);
    advance(&keeper->progress.finished, 1);
}

static void request_plain(void *state, long count)
{
    struct plain_keeper *keeper = state;
    struct plain_ends *ends = keeper->ends;
    long first = read_count(&keeper->progress.finished), last = first + count;
    for (long sent = first, replied = first, ended = first; ended < last;) {
        for (; sent - ended < ends->depth && sent < last; sent++)
            post_request(ends, sent, offset_of(keeper, sent));
        int arrived = arrivals(&ends->server);
        if (arrived)
            advance(&keeper->progress.handed_over, arrived);
        for (long finished = read_count(&keeper->progress.finished); replied < finished; replied++)
            post_reply(ends, offset_of(keeper, replied));
        for (int answers = arrivals(&ends->client); answers > 0; answers--, ended++)
            CHECK(*(long *)(ends->client.incoming + offset_of(keeper, ended)) == ended + 1);
    }
}

const struct way kept = {set_up, request, work, ON_ANOTHER_CORE};
const struct way plain_kept = {set_up_plain, request_plain, work_plain, ON_ANOTHER_CORE};
