/* Many requests that are never answered. The long test is for `make test-all`. */
#include "keeper.h"

enum { FRAMES = 128, ROUND = 100 };

static uint8_t ended[10000];
static size_t ended_count;

/* Even tags are cancelled, and odd ones miss their deadline. */
static void take_completions(sumrdma_client *client)
{
    sumrdma_completion done[FRAMES];
    CHECK(is_readable(sumrdma_client_fd(client), 20000));
    size_t count = polled(client, done, LENGTH(done));
    for (size_t i = 0; i < count; i++) {
        EQUAL(done[i].result, done[i].tag % 2 ? SUMRDMA_DEADLINE : SUMRDMA_CANCELLED);
        EQUAL(ended[done[i].tag]++, 0);
    }
    ended_count += count;
}

static void never_answered(size_t total)
{
    sumrdma_options *options = OPTIONS(.clients = 1, .frames = FRAMES, .message_size = 64);
    struct service *service = start_keeper(options);
    sumrdma_client *client = connected(service->address, options);
    for (uint64_t first = 0; first < total; first += ROUND) {
        for (uint64_t tag = first; tag < first + ROUND; tag++) {
            int result;
            OK(sumrdma_set_deadline(client, tag % 2 ? 1 + tag % 50 : FOREVER));
            while ((result = submit_filled(client, IGNORE, 8, tag)) == SUMRDMA_AGAIN)
                take_completions(client);
            OK(result);
        }
        /* After this sum, the handler has seen every request that is cancelled below. */
        OK(sumrdma_set_deadline(client, 0));
        adds(client);
        for (uint64_t tag = first; tag < first + ROUND; tag += 2)
            OK(sumrdma_cancel(client, tag));
        while (ended_count < first + ROUND)
            take_completions(client);
    }
    CHECK(service->calls >= (int)total / 2);

    /* As good as new: every frame is there, and carries the right bytes. */
    OK(sumrdma_set_deadline(client, FOREVER));
    for (uint64_t tag = 0; tag < FRAMES - 1; tag++)
        submit_when_free(client, KEEP, 64, tag);
    OK(sumrdma_set_deadline(client, 0));
    adds(client);
    for (uint64_t tag = 0; tag < FRAMES - 1; tag++) {
        OK(finish_echo(service, kept(tag)));
        is_echo(completes(client, tag, SUMRDMA_OK), 64);
    }
    CHECK(service->events[SUMRDMA_EVENT_CONNECTED] == 1 && service->events[SUMRDMA_EVENT_DISCONNECTED] == 0);
}

TEST(quick_500_unanswered_requests_leave_the_connection_as_good_as_new)
{
    never_answered(500);
}

TEST(long_10000_unanswered_requests_leave_the_connection_as_good_as_new)
{
    never_answered(LENGTH(ended));
}
