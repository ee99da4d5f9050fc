/* A user's program that is both ends of a transfer. It prints the bytes that arrived right. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sumrdma.h>

static char lent[300000], pulled[sizeof lent];

static int on_call(void *server, sumrdma_request *request)
{
    if (sumrdma_keep(server, request) || sumrdma_pull(server, request->ticket, 0, pulled, sizeof pulled, 0))
        return SUMRDMA_HANDLER_ERROR;
    return SUMRDMA_LATER;
}

static void on_moved(void *server, sumrdma_ticket ticket, uint64_t tag, int result)
{
    (void)tag;
    sumrdma_finish(server, ticket, result ? SUMRDMA_HANDLER_ERROR : SUMRDMA_OK, 0);
}

static void *serve(void *server)
{
    sumrdma_serve(server);
    return NULL;
}

int main(int argc, char **argv)
{
    static char server_memory[SUMRDMA_SERVER_BYTES], client_memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_server *server = sumrdma_server_init(server_memory, sizeof server_memory, NULL);
    sumrdma_client *client = sumrdma_client_init(client_memory, sizeof client_memory, NULL);
    pthread_t thread;
    for (size_t i = 0; i < sizeof lent; i++)
        lent[i] = 1 + i % 251;
    if (argc != 2 || sumrdma_server_register(server, pulled, sizeof pulled, SUMRDMA_WRITABLE) ||
        sumrdma_on_call(server, on_call, server) || sumrdma_on_moved(server, on_moved, server) ||
        sumrdma_listen(server, argv[1]) || pthread_create(&thread, NULL, serve, server)) {
        fprintf(stderr, "%s\n", sumrdma_server_error(server));
        return 1;
    }
    if (sumrdma_client_register(client, lent, sizeof lent, SUMRDMA_READABLE) || sumrdma_connect(client, argv[1]) ||
        sumrdma_call_lending(client, 1, NULL, 0, lent, sizeof lent, NULL, 0, NULL))
        fprintf(stderr, "%s\n", sumrdma_client_error(client));
    sumrdma_server_stop(server);
    pthread_join(thread, NULL);
    printf("%zu\n", memcmp(lent, pulled, sizeof lent) ? 0 : sizeof lent);
    return sumrdma_client_close(client) || sumrdma_server_close(server);
}
