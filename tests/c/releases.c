/* This release against a real peer of release 1.0, whose library is loaded beside ours from the folder
 * $FIRST_RELEASE. tests/rxe/releases.sh runs these. */
#include "keeper.h"
#include <dlfcn.h>

static void *first_release(const char *name)
{
    static void *library;
    if (!library) {
        char path[4096];
        CHECK(getenv("FIRST_RELEASE"));
        snprintf(path, sizeof path, "%s/libsumrdma.so.1", getenv("FIRST_RELEASE"));
        if (!(library = dlopen(path, RTLD_NOW)))
            FAIL("%s", dlerror());
        CHECK(dlsym(library, "sumrdma_add") && !dlsym(library, "sumrdma_keep"));
    }
    return dlsym(library, name);
}
#define OLD(function) ((__typeof__(sumrdma_##function) *)first_release("sumrdma_" #function))

static char old_memory[SUMRDMA_SERVER_BYTES];
static struct service old;

static void *serve_old(void *unused)
{
    OK(OLD(serve)(old.server));
    return unused;
}

static void start_old_server(const sumrdma_options *options)
{
    CHECK((old.server = OLD(server_init)(old_memory, sizeof old_memory, options)));
    OK(OLD(on_call)(old.server, service_call, &old));
    OK(OLD(listen)(old.server, at_port(0)));
    strcpy(old.address, OLD(server_address)(old.server));
    old.thread = spawn(serve_old, NULL);
}

static void suspend_old_server(void)
{
    OK(OLD(server_stop)(old.server));
    pthread_join(old.thread, NULL);
}

static void close_old_server(void)
{
    suspend_old_server();
    OK(OLD(server_close)(old.server));
}

static sumrdma_client *old_client(const char *address, const sumrdma_options *options)
{
    sumrdma_client *client = OLD(client_init)(old_memory, sizeof old_memory, options);
    OK(OLD(connect)(client, address));
    return client;
}

static int old_submit(sumrdma_client *client, uint32_t method, size_t size, uint64_t tag)
{
    uint8_t request[4096];
    return OLD(submit)(client, method, fill(request, size, tag), size, size, tag);
}

static sumrdma_completion old_completes(sumrdma_client *client, uint64_t tag, int result)
{
    sumrdma_completion done;
    size_t count;
    EVENTUALLY(!OLD(client_poll)(client, &done, 1, &count) && count);
    EQUAL(done.result, result);
    EQUAL(done.tag, tag);
    return done;
}

static void old_flush(sumrdma_client *client)
{
    OK(OLD(client_poll)(client, NULL, 0, &(size_t){0}));
}

TEST(an_old_server_gives_a_frame_back_by_answering_after_a_miss_or_a_cancel)
{
    start_old_server(NULL);
    sumrdma_client *client = connected_with_deadline(old.address, NULL, FOREVER);
    OK(submit_filled(client, DEFER, 8, 0));
    OK(submit_filled(client, DEFER, 8, 1));
    OK(sumrdma_set_deadline(client, 100));
    OK(submit_filled(client, DEFER, 8, 2));
    completes(client, 2, SUMRDMA_DEADLINE);
    OK(sumrdma_cancel(client, 1));
    completes(client, 1, SUMRDMA_CANCELLED);
    OK(sumrdma_set_deadline(client, 0));
    adds(client);
    OK(sumrdma_set_deadline(client, FOREVER));
    EQUAL(submit_filled(client, DEFER, 8, 3), SUMRDMA_AGAIN);

    suspend_old_server();
    uint8_t bytes[8];
    for (int i = 2; i >= 0; i--)
        OK(OLD(reply)(old.server, old.tickets[i], SUMRDMA_OK, fill(bytes, 8, i), 8));
    old.thread = spawn(serve_old, NULL);
    is_echo(completes(client, 0, SUMRDMA_OK), 8);
    for (uint64_t tag = 3; tag < 6; tag++)
        OK(submit_filled(client, ECHO, 4096, tag));
    for (uint64_t tag = 3; tag < 6; tag++)
        is_echo(completes(client, tag, SUMRDMA_OK), 4096);
    close_old_server();
}

TEST(an_old_server_may_outlast_the_timeout_until_the_client_gives_up)
{
    start_old_server(OPTIONS(.timeout_ms = 1000));
    sumrdma_client *client = connected_with_deadline(old.address, OPTIONS(.timeout_ms = 1000), FOREVER);
    OK(submit_filled(client, IGNORE, 8, 0));
    OK(submit_filled(client, IGNORE, 8, 1));
    stays_quiet(client, 2500);
    double start = seconds();
    OK(sumrdma_cancel(client, 0));
    completes(client, 0, SUMRDMA_CANCELLED);
    completes(client, 1, SUMRDMA_TIMEOUT);
    CHECK(seconds() - start >= 0.99);
    close_old_server();
}

TEST(an_old_server_limits_both_sizes_and_the_window)
{
    start_old_server(OPTIONS(.clients = 4, .frames = 32, .message_size = 3000));
    struct { uint32_t request, reply, agreed_request, agreed_reply; } cases[] = {
        {64, 65536, 64, 3000}, {9000, 100, 3000, 100}, {200, 1000, 200, 1000}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        sumrdma_options *options = OPTIONS(.frames = 128, .message_size = cases[i].request, .reply_size = cases[i].reply);
        sumrdma_client *client = connected(old.address, options);
        size_t request = sumrdma_message_size(client), reply = sumrdma_reply_size(client);
        CHECK(request == cases[i].agreed_request && reply == cases[i].agreed_reply);
        size_t size = request < reply ? request : reply;
        for (uint64_t tag = 0; tag < 32; tag++) {
            void *bytes;
            OK(sumrdma_reserve(client, request, reply, &bytes));
            fill(bytes, size, tag);
            OK(sumrdma_commit(client, ECHO, size, tag));
        }
        EQUAL(sumrdma_reserve(client, request, reply, &(void *){NULL}), SUMRDMA_AGAIN);
        for (uint64_t tag = 0; tag < 32; tag++)
            is_echo(completes(client, tag, SUMRDMA_OK), size);
    }
    close_old_server();
}

TEST(an_old_client_gets_the_smaller_size_and_its_own_window)
{
    uint32_t sizes[][2] = {{100, 9000}, {9000, 100}};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        struct service *service = start_service(
            OPTIONS(.clients = 1, .frames = 128, .message_size = sizes[i][0], .reply_size = sizes[i][1], .in_place = i));
        sumrdma_client *client = old_client(service->address, OPTIONS(.frames = 32));
        EQUAL(OLD(message_size)(client), 100);
        for (uint64_t tag = 0; tag < 32; tag++)
            OK(old_submit(client, ECHO, 100, tag));
        EQUAL(old_submit(client, ECHO, 100, 32), SUMRDMA_AGAIN);
        for (uint64_t tag = 0; tag < 32; tag++)
            is_echo(old_completes(client, tag, SUMRDMA_OK), 100);
        OK(OLD(client_close)(client));
    }
}

TEST(an_old_clients_requests_can_be_kept_in_the_frame_that_they_share)
{
    struct service *service = start_keeper(NULL);
    sumrdma_client *client = old_client(service->address, NULL);
    for (uint64_t tag = 0; tag < 3; tag++)
        OK(old_submit(client, tag == 1 ? ECHO : KEEP, 13, tag));
    old_flush(client);
    OK(finish_echo(service, kept(1)));
    OK(finish_echo(service, kept(0)));
    for (uint64_t tag = 0; tag < 3; tag++)
        is_echo(old_completes(client, tag, SUMRDMA_OK), 13);

    OK(old_submit(client, KEEP, 13, 3));
    old_flush(client);
    OK(sumrdma_wanted(service->server, kept(2).ticket));
    OK(OLD(client_close)(client));
    EVENTUALLY(sumrdma_wanted(service->server, kept(2).ticket) == SUMRDMA_GONE);
    EQUAL(finish_echo(service, kept(2)), SUMRDMA_GONE);
}

TEST(a_drain_finishes_an_old_clients_frame_and_disconnects_it)
{
    struct service *service = start_keeper(NULL);
    sumrdma_client *client = old_client(service->address, NULL);
    const uint32_t methods[] = {KEEP, DRAIN, ECHO};
    for (uint64_t tag = 0; tag < 3; tag++)
        OK(old_submit(client, methods[tag], 13, tag));
    OK(old_submit(client, ECHO, 4096, 3));
    EVENTUALLY(service->calls);
    OK(finish_echo(service, kept(0)));
    await_end(service);
    OK(sumrdma_server_close(service->server));
    is_echo(old_completes(client, 0, SUMRDMA_OK), 13);
    old_completes(client, 1, SUMRDMA_OK);
    is_echo(old_completes(client, 2, SUMRDMA_OK), 13);
    old_completes(client, 3, SUMRDMA_DISCONNECTED);
    EQUAL(service->calls, 1);
    OK(OLD(client_close)(client));
}
