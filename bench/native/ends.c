/* Making and connecting the two ends of sumrdma. */
#define _GNU_SOURCE
#include "ends.h"
#include <dlfcn.h>

enum { DEFAULT_MESSAGE_SIZE = 4096, SPARE_SLOTS = 4, GROUP = 50, LONG_MS = 600000 };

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

/* An end that only polls looks for connection events once a millisecond, so a crowd connects in groups.
 * Gives the last client. */
static sumrdma_client *connect_group(sumrdma_server *server, const sumrdma_options *options, size_t count)
{
    sumrdma_client *clients[GROUP];
    size_t bytes = sumrdma_client_bytes(options);
    for (size_t i = 0; i < count; i++) {
        clients[i] = sumrdma_client_init(malloc(bytes), bytes, options);
        SUCCEED(clients[i], sumrdma_submit_connect(clients[i], address, 0));
    }
    for (size_t turn = 0, connected = 0, ended; connected < count; turn++, connected += ended) {
        sumrdma_completion outcome;
        sumrdma_client *client = clients[turn % count];
        CHECK(!sumrdma_server_poll(server) && !sumrdma_client_poll(client, &outcome, 1, &ended));
        if (ended)
            SUCCEED(client, outcome.result);
    }
    return clients[count - 1];
}

void *connect_ends(const struct work *work)
{
    const sumrdma_options options = {
        .size = sizeof options,
        .clients = work->idle_clients + SPARE_SLOTS,
        .frames = work->frames,
        .message_size = work->size > DEFAULT_MESSAGE_SIZE ? work->size : 0,
        /* Probes of a crowd would use up the one poll that the server gets for each request. */
        .timeout_ms = work->idle_clients ? LONG_MS : 0,
        .spin_us = work->way->place == ON_ANOTHER_CORE ? SUMRDMA_SPIN_ALWAYS : 0,
        .in_place = work->in_place,
    };
    size_t bytes = sumrdma_server_bytes(&options);
    sumrdma_server *server = sumrdma_server_init(malloc(bytes), bytes, &options);
    if (sumrdma_on_call(server, handle, NULL) || sumrdma_listen(server, address))
        FAIL("%s", sumrdma_server_error(server));
    /* Small buffers make a crowd quick to set up. */
    sumrdma_options idle = options;
    idle.frames = 1;
    idle.message_size = 8;
    for (long left = work->idle_clients; left > 0; left -= GROUP)
        connect_group(server, &idle, left < GROUP ? left : GROUP);

    struct ends *ends = allocate_pages(sizeof *ends);
    *ends = (struct ends){
        .client = connect_group(server, &options, 1),
        .server = server,
        .size = work->size,
        .depth = work->depth,
        .request = allocate_pages(work->size),
        .reply = allocate_pages(work->size),
    };
    if (work->travels_alone)
        CHECK(!newer.set_deadline(ends->client, LONG_MS));
    return ends;
}
