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
