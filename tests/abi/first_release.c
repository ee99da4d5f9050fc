/* Built on the first release's header, and run on today's library. Leave it as it is. */
#include "1.0/sumrdma.h"
#include <stdio.h>
#include <stdlib.h>

static sumrdma_ticket ticket;
static int deferred, connects;

static int on_call(void *userdata, sumrdma_request *request)
{
    (void)userdata;
    ticket = request->ticket;
    deferred = request->method == 9 && request->size == 4 && request->reply_capacity == 5;
    return SUMRDMA_LATER;
}

static int on_connection(void *userdata, const sumrdma_event *event)
{
    *(int *)userdata += event->kind == SUMRDMA_EVENT_CONNECTED && event->port && event->connection.generation;
    return 0;
}

static sumrdma_completion finish(sumrdma_server *server, sumrdma_client *client, int result)
{
    sumrdma_completion done = {0};
    for (size_t count = 0; !result && !count;) {
        result = sumrdma_server_poll(server) || sumrdma_client_poll(client, &done, 1, &count) || done.result;
        if (deferred && !sumrdma_reply(server, ticket, SUMRDMA_OK, "pong", 5))
            deferred = 0;
    }
    if (result)
        exit(1);
    return done;
}

int main(int argc, char **argv)
{
    static char server_memory[SUMRDMA_SERVER_BYTES], client_memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_options options = {.size = sizeof options, .timeout_ms = 10000};
    sumrdma_server *server = sumrdma_server_init(server_memory, sizeof server_memory, &options);
    sumrdma_client *client = sumrdma_client_init(client_memory, sizeof client_memory, &options);
    sumrdma_counters counters = {.size = sizeof counters};
    if (argc != 2 || sumrdma_on_call(server, on_call, NULL) || sumrdma_on_connection(server, on_connection, &connects) ||
        sumrdma_listen(server, argv[1]))
        return 1;
    finish(server, client, sumrdma_submit_connect(client, sumrdma_server_address(server), 0));
    const unsigned char *sum = finish(server, client, sumrdma_submit(client, SUMRDMA_SUM, "\x7b\0\0\0\xc8\1\0", 8, 4, 0)).reply;
    printf("%d ", sum[0] | sum[1] << 8);
    printf("%s ", (const char *)finish(server, client, sumrdma_submit(client, 9, "ping", 4, 5, 0)).reply);
    printf("%d\n", connects);
    return sumrdma_server_counters(server, &counters) || counters.requests != 2 || sumrdma_client_close(client) ||
           sumrdma_server_close(server);
}
