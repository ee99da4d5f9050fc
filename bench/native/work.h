/* One kind of work on the ideal NIC, done through sumrdma or with plain verbs.
 *
 * The service is the same on both sides. It reads a request's first word, writes that plus one as the
 * reply's first word, and answers with as many bytes as it was sent. The client checks every answer. */
#pragma once
#include "../../tests/plain/check.h"
#include "../nic/nic.h"
#include <sumrdma.h>

enum { MOST_IN_FLIGHT = 128 };

/* Where a way's `serve` runs. */
enum place { NOWHERE, AFTER_EACH_POST, ON_ANOTHER_CORE };

struct work;

/* A way to make requests. Its functions share the state that `set_up` gives. */
struct way {
    void *(*set_up)(const struct work *work);
    void (*request)(void *state, long count);
    /* Does what is due, without waiting. */
    void (*serve)(void *state);
    enum place place;
};

struct work {
    const char *name;
    const struct way *way;
    /* The bytes of a request and of its reply. */
    size_t size;
    /* The requests in flight, for the ways that have more than one. */
    long depth;
    /* For plain verbs: whether its buffers are registered, and so are read from pages of their own. */
    bool pinned;
    /* The rest is for sumrdma. Zero means the default. */
    uint32_t frames, idle_clients;
    bool in_place, travels_alone;
};

extern const struct way sums, calls, pipeline, calls_in_place, event_loop, kept, sums_across_cores, calls_across_cores;
extern const struct way plain, plain_event_loop, plain_kept, plain_across_cores;

/* Pages of zeros that have never been written. */
void *allocate_pages(size_t size);

static inline void answer(const void *request, void *reply)
{
    *(long *)reply = *(const long *)request + 1;
}
