/* A user's program that is both ends of a scattered transfer between pools. It prints the bytes that arrived right. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sumrdma.h>

enum { PAGES = 30, PAGE = 10000 };

static char lent[PAGES][PAGE], pulled[PAGES][PAGE];

/* The server stores the pages in reverse order. */
static sumrdma_segment segments[PAGES];

static int on_call(void *server, sumrdma_request *request)
{
    if (sumrdma_keep(server, request) || sumrdma_pullv(server, request->ticket, segments, PAGES, 0))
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

static sumrdma_options with_pool(const char *address, int role, void *region, size_t size, int access)
{
    sumrdma_options options = SUMRDMA_OPTIONS_INIT;
    size_t bytes = sumrdma_pool_bytes(1);
    options.pool = sumrdma_pool_init(malloc(bytes), bytes, address, role);
    if (!options.pool || sumrdma_pool_add(options.pool, region, size, access)) {
        fprintf(stderr, "%s\n", sumrdma_pool_error(options.pool));
        exit(1);
    }
    return options;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    for (size_t i = 0; i < sizeof lent; i++)
        lent[i / PAGE][i % PAGE] = 1 + i % 251;
    for (size_t i = 0; i < PAGES; i++)
        segments[i] = (sumrdma_segment){i * PAGE, pulled[PAGES - 1 - i], PAGE};

    static char server_memory[SUMRDMA_SERVER_BYTES], client_memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_options serving = with_pool(argv[1], SUMRDMA_FOR_SERVERS, pulled, sizeof pulled, SUMRDMA_WRITABLE);
    sumrdma_options lending = with_pool(argv[1], SUMRDMA_FOR_CLIENTS, lent, sizeof lent, SUMRDMA_READABLE);
    sumrdma_server *server = sumrdma_server_init(server_memory, sizeof server_memory, &serving);
    sumrdma_client *client = sumrdma_client_init(client_memory, sizeof client_memory, &lending);
    pthread_t thread;
    if (sumrdma_on_call(server, on_call, server) || sumrdma_on_moved(server, on_moved, server) ||
        sumrdma_listen(server, argv[1]) || pthread_create(&thread, NULL, serve, server)) {
        fprintf(stderr, "%s\n", sumrdma_server_error(server));
        return 1;
    }
    if (sumrdma_connect(client, argv[1]) || sumrdma_call_lending(client, 1, NULL, 0, lent, sizeof lent, NULL, 0, NULL))
        fprintf(stderr, "%s\n", sumrdma_client_error(client));
    sumrdma_server_stop(server);
    pthread_join(thread, NULL);

    size_t right = 0;
    for (size_t i = 0; i < PAGES; i++)
        right += memcmp(lent[i], pulled[PAGES - 1 - i], PAGE) ? 0 : PAGE;
    printf("%zu\n", right);
    return sumrdma_client_close(client) || sumrdma_server_close(server) || sumrdma_pool_close(lending.pool) ||
           sumrdma_pool_close(serving.pool);
}
