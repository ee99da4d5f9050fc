/* Counts every allocation in the process. It cannot share a program with the sanitizers. */
#include "harness.h"
#include <poll.h>

enum { REQUESTS = 100000 };

static atomic_long allocations;

#define COUNTED(name, real, parameters, arguments) \
    void *real parameters; \
    void *name parameters { allocations++; return real arguments; }
COUNTED(malloc, __libc_malloc, (size_t size), (size))
COUNTED(calloc, __libc_calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, __libc_realloc, (void *old, size_t size), (old, size))
COUNTED(memalign, __libc_memalign, (size_t align, size_t size), (align, size))
COUNTED(aligned_alloc, __libc_memalign, (size_t align, size_t size), (align, size))

int posix_memalign(void **memory, size_t align, size_t size)
{
    return (*memory = memalign(align, size)) ? 0 : ENOMEM;
}

/* Connecting allocates inside librdmacm, which shows that the count works. */
static sumrdma_client *settle(struct service *service)
{
    sumrdma_client *client = new_client(NULL);
    long before = allocations;
    OK(sumrdma_connect(client, service->address));
    adds(client);
    usleep(200000);
    adds(client);
    CHECK(allocations > before);
    allocations = 0;
    return client;
}

TEST(none_in_blocking_calls)
{
    sumrdma_client *client = settle(start_service(NULL));
    char bytes[100] = "";
    for (int i = 0; i < REQUESTS / 2; i++) {
        adds(client);
        OK(sumrdma_call(client, ECHO, bytes, i % 100, bytes, 100, NULL));
    }
    EQUAL(allocations, 0);
}

TEST(none_through_the_descriptors)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = settle(service);
    suspend(service);
    struct pollfd both[] = {{sumrdma_client_fd(client), POLLIN, 0}, {sumrdma_server_fd(service->server), POLLIN, 0}};
    for (size_t sent = 0, ended = 0, count; ended < REQUESTS; ended += count) {
        sumrdma_completion done[8];
        for (; sent < ended + 8; sent++)
            OK(sumrdma_submit(client, sent % 8 == 7 ? RELEASE : sent % 2 ? DEFER : ECHO, "x", 1, 1, sent));
        CHECK(poll(both, 2, -1) > 0);
        OK(sumrdma_client_poll(client, done, 8, &count));
        OK(sumrdma_server_poll(service->server));
        for (size_t i = 0; i < count; i++)
            OK(done[i].result);
    }
    EQUAL(allocations, 0);
}

static int keep_and_finish(void *userdata, sumrdma_request *request)
{
    struct service *service = userdata;
    if (request->method != ECHO)
        return service_call(service, request);
    OK(sumrdma_keep(service->server, request));
    OK(sumrdma_wanted(service->server, request->ticket));
    OK(sumrdma_finish(service->server, request->ticket, SUMRDMA_OK, 8));
    return SUMRDMA_LATER;
}

TEST(none_in_deadlines_reservations_and_kept_requests)
{
    struct service *service = new_service(OPTIONS(.in_place = 1, .reply_size = 64));
    OK(sumrdma_on_call(service->server, keep_and_finish, service));
    resume(service);
    sumrdma_client *client = settle(service);
    for (int round = 0; round < 200; round++) {
        void *request;
        OK(sumrdma_set_deadline(client, 60000));
        OK(sumrdma_reserve(client, 8, sumrdma_reply_size(client), &request));
        OK(sumrdma_commit(client, IGNORE, 8, 1));
        OK(sumrdma_flush(client));
        OK(sumrdma_call(client, ECHO, NULL, 0, &request, 8, NULL));
        OK(sumrdma_cancel(client, 1));
        CHECK(*sumrdma_result_text(completes(client, 1, SUMRDMA_CANCELLED).result));
        OK(sumrdma_set_deadline(client, 1));
        EQUAL(sumrdma_call(client, IGNORE, NULL, 0, NULL, 0, NULL), SUMRDMA_DEADLINE);
    }
    suspend(service);
    OK(sumrdma_server_drain(service->server, 60000));
    EQUAL(allocations, 0);
}
