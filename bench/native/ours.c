/* The ways to make requests through sumrdma. */
#include "ends.h"
#include <poll.h>

enum { METHOD = 1, PATIENCE_MS = 10000 };

static void add(void *state, long count)
{
    sumrdma_client *client = ((struct ends *)state)->client;
    for (uint32_t i = 0, sum; i < count; i++) {
        SUCCEED(client, sumrdma_add(client, i, 7, &sum));
        CHECK(sum == i + 7);
    }
}

static void call(void *state, long count)
{
    const struct ends ends = *(struct ends *)state;
    for (long i = 0; i < count; i++) {
        *ends.request = i;
        SUCCEED(ends.client, sumrdma_call(ends.client, METHOD, ends.request, ends.size, ends.reply, ends.size, NULL));
        CHECK(*ends.reply == i + 1);
    }
}

static void keep_in_flight(void *state, long count)
{
    const struct ends ends = *(struct ends *)state;
    for (long sent = 0, ended = 0; ended < count; ended += collect(ends.client, ends.depth)) {
        for (; sent - ended < ends.depth && sent < count; sent++) {
            *ends.request = sent;
            SUCCEED(ends.client, sumrdma_submit(ends.client, METHOD, ends.request, ends.size, ends.size, sent));
        }
    }
}

static void call_in_place(void *state, long count)
{
    const struct ends ends = *(struct ends *)state;
    for (long i = 0; i < count; i++) {
        void *request;
        SUCCEED(ends.client, newer.reserve(ends.client, ends.size, ends.size, &request));
        *(long *)request = i;
        SUCCEED(ends.client, newer.commit(ends.client, METHOD, ends.size, i));
        while (!collect(ends.client, 1))
            continue;
    }
}

/* The guide's event loop: wait for a descriptor, then poll that object once. */
static void call_through_descriptors(void *state, long count)
{
    const struct ends ends = *(struct ends *)state;
    struct pollfd descriptors[] = {
        {.fd = sumrdma_server_fd(ends.server), .events = POLLIN},
        {.fd = sumrdma_client_fd(ends.client), .events = POLLIN},
    };
    for (long i = 0; i < count; i++) {
        *ends.request = i;
        SUCCEED(ends.client, sumrdma_submit(ends.client, METHOD, ends.request, ends.size, ends.size, i));
        CHECK(!newer.flush || !newer.flush(ends.client));
        for (size_t ended = 0; !ended;) {
            CHECK(poll(descriptors, 2, PATIENCE_MS) > 0);
            if (descriptors[0].revents)
                sumrdma_server_poll(ends.server);
            if (descriptors[1].revents)
                ended = collect(ends.client, 1);
        }
    }
}

const struct way sums = {connect_ends, add, poll_server, AFTER_EACH_POST};
const struct way calls = {connect_ends, call, poll_server, AFTER_EACH_POST};
const struct way pipeline = {connect_ends, keep_in_flight, poll_server, AFTER_EACH_POST};
const struct way calls_in_place = {connect_ends, call_in_place, poll_server, AFTER_EACH_POST};
const struct way event_loop = {connect_ends, call_through_descriptors, NULL, NOWHERE};
const struct way sums_across_cores = {connect_ends, add, poll_server, ON_ANOTHER_CORE};
const struct way calls_across_cores = {connect_ends, call, poll_server, ON_ANOTHER_CORE};
