/* Uses many cores: a server and a port for each thread, until SIGINT or SIGTERM.
 *   many_cores FIRST_PORT THREADS */
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sumrdma.h>

enum { MOST = 64 };

static void *serve(void *server)
{
    if (sumrdma_serve(server))
        fprintf(stderr, "%s\n", sumrdma_server_error(server));
    return NULL;
}

int main(int argc, char **argv)
{
    int port = argc == 3 ? atoi(argv[1]) : 0, count = argc == 3 ? atoi(argv[2]) : 0, received;
    if (port < 1 || count < 1 || count > MOST)
        return fputs("usage: many_cores FIRST_PORT THREADS (up to 64)\n", stderr), 2;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    sumrdma_server *servers[MOST];
    pthread_t threads[MOST];
    void *memory[MOST];
    for (int i = 0; i < count; i++) {
        char address[16];
        snprintf(address, sizeof address, ":%d", port + i);
        memory[i] = malloc(SUMRDMA_SERVER_BYTES);
        servers[i] = sumrdma_server_init(memory[i], SUMRDMA_SERVER_BYTES, NULL);
        if (sumrdma_listen(servers[i], address))
            return fprintf(stderr, "%s\n", sumrdma_server_error(servers[i])), 1;
        if (pthread_create(&threads[i], NULL, serve, servers[i]))
            return fputs("cannot start a thread; ask for fewer\n", stderr), 1;
    }

    sigwait(&signals, &received);
    for (int i = 0; i < count; i++) {
        sumrdma_counters counters = {.size = sizeof counters};
        sumrdma_server_stop(servers[i]);
        pthread_join(threads[i], NULL);
        sumrdma_server_counters(servers[i], &counters);
        printf("port %d served %" PRIu64 "\n", port + i, counters.requests);
        sumrdma_server_close(servers[i]);
        free(memory[i]);
    }
    return 0;
}
