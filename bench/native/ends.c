/* Making and connecting the two ends of sumrdma. */
#define _GNU_SOURCE
#include "ends.h"
#include <dlfcn.h>

enum { DEFAULT_MESSAGE_SIZE = 4096, SPARE_SLOTS = 4, LONG_DEADLINE_MS = 60000 };

/* Any address will do on the ideal NIC, and no packet leaves the process. */
static const char address[] = "192.0.2.1";

struct newer newer;

void find_newer_functions(void)
{
    newer.reserve = dlsym(RTLD_DEFAULT, "sumrdma_reserve");
    newer.commit = dlsym(RTLD_DEFAULT, "sumrdma_commit");
    newer.flush = dlsym(RTLD_DEFAULT, "sumrdma_flush");
    newer.set_deadline = dlsym(RTLD_DEFAULT, "sumrdma_set_deadline");
    newer.keep = dlsym(RTLD_DEFAULT, "sumrdma_keep");
    newer.finish = dlsym(RTLD_DEFAULT, "sumrdma_finish");
}

static int handle(void *userdata, sumrdma_request *request)
{
    (void)userdata;
    answer(request->data, request->reply);
    request->reply_size = request->size;
    return SUMRDMA_OK;
}

void poll_server(void *ends)
{
    sumrdma_server_poll(((struct ends *)ends)->server);
}

static sumrdma_client *connect_client(sumrdma_server *server, const sumrdma_options *options)
{
    size_t bytes = sumrdma_client_bytes(options), count = 0;
    sumrdma_client *client = sumrdma_client_init(malloc(bytes), bytes, options);
    if (sumrdma_submit_connect(client, address, 0))
        FAIL("%s", sumrdma_client_error(client));
    /* An end that only polls looks for connection events once a millisecond, so this takes a few. */
    sumrdma_completion connected;
    while (!count) {
        CHECK(!sumrdma_server_poll(server));
        CHECK(!sumrdma_client_poll(client, &connected, 1, &count));
    }
    if (connected.result)
        FAIL("%s", sumrdma_client_error(client));
    return client;
}

void *connect_ends(const struct work *work)
{
    const sumrdma_options options = {
        .size = sizeof options,
        .clients = work->idle_clients + SPARE_SLOTS,
        .frames = work->frames,
        .message_size = work->size > DEFAULT_MESSAGE_SIZE ? work->size : 0,
        .spin_us = work->way->place == ON_ANOTHER_CORE ? SUMRDMA_SPIN_ALWAYS : 0,
        .in_place = work->in_place,
    };
    size_t bytes = sumrdma_server_bytes(&options);
    sumrdma_server *server = sumrdma_server_init(malloc(bytes), bytes, &options);
    if (sumrdma_on_call(server, handle, NULL) || sumrdma_listen(server, address))
        FAIL("%s", sumrdma_server_error(server));
    for (uint32_t i = 0; i < work->idle_clients; i++)
        connect_client(server, &options);

    struct ends *ends = allocate_pages(sizeof *ends);
    *ends = (struct ends){
        .client = connect_client(server, &options),
        .server = server,
        .size = work->size,
        .depth = work->depth,
        .request = allocate_pages(work->size),
        .reply = allocate_pages(work->size),
    };
    if (work->travels_alone)
        CHECK(!newer.set_deadline(ends->client, LONG_DEADLINE_MS));
    return ends;
}
