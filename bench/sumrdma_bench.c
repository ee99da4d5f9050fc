/* Measures sumrdma between two machines. */
#include "work.h"
#include <stdio.h>
#include <time.h>

static const char usage[] = "usage: sumrdma-bench --serve [ADDRESS][:PORT] | HOST[:PORT]\n";
static const char help[] =
    "Measures the round trip of one sum, the rate of pipelined sums, and the bandwidth of 64 KiB\n"
    "calls, for about a second each, and checks every answer. Start it with --serve on one machine,\n"
    "then with that HOST on another. Both spin, so give each a core; the server runs until killed.\n"
    "The exit status is 1 after a failure, 2 for wrong arguments, and 3 for a wrong answer.\n";

static const sumrdma_options options = {
    .size = sizeof options, .clients = 16, .frames = 8, .message_size = LARGE, .spin_us = SUMRDMA_SPIN_ALWAYS};
static sumrdma_client *client;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void check(int result)
{
    if (!result)
        return;
    fprintf(stderr, "sumrdma-bench: %s\n",
            result == WRONG_ANSWER ? "wrong answer; check what the server is" : sumrdma_client_error(client));
    sumrdma_client_close(client);
    exit(result == WRONG_ANSWER ? 3 : result == SUMRDMA_BAD_ADDRESS ? 2 : 1);
}

/* Requests a second. */
static double rate(int (*work)(sumrdma_client *, size_t), size_t batch)
{
    double start = now(), done = 0;
    for (; now() - start < 1; done += batch)
        check(work(client, batch));
    return done / (now() - start);
}

static int measure(const char *host)
{
    static double times[1000000];
    size_t size = sumrdma_client_bytes(&options), count = 0;
    client = sumrdma_client_init(malloc(size), size, &options);
    check(sumrdma_connect(client, host));
    /* Only a server of this program has the method, so find out first. */
    check(sumrdma_call(client, ENDS, times, 8, times, 16, NULL));
    for (double start = now(), last = start; last - start < 1 && count < sizeof times / sizeof *times; count++) {
        check(lone_sum(client, count));
        times[count] = now() - last;
        last += times[count];
    }
    qsort(times, count, sizeof *times, by_size);
    printf("one sum           %.2f us, 99th percentile %.2f us\n", 1e6 * times[count / 2], 1e6 * times[count * 99 / 100]);
    printf("sumrdma_submit    %.2f million sums a second\n", rate(submitted_sums, 4 * BATCH) / 1e6);
    printf("sumrdma_add_many  %.2f million sums a second\n", rate(many_sums, 4 * BATCH) / 1e6);
    printf("64 KiB calls      %.1f MB a second\n", rate(large_calls, 64) * LARGE / 1e6);
    return sumrdma_client_close(client);
}

static int serve(const char *address)
{
    size_t size = sumrdma_server_bytes(&options);
    sumrdma_server *server = sumrdma_server_init(malloc(size), size, &options);
    sumrdma_on_call(server, reply_with_ends, NULL);
    int result = sumrdma_listen(server, address);
    if (!result) {
        fprintf(stderr, "sumrdma-bench: listening on %s\n", sumrdma_server_address(server));
        result = sumrdma_serve(server);
    }
    fprintf(stderr, "sumrdma-bench: %s\n", sumrdma_server_error(server));
    return result == SUMRDMA_BAD_ADDRESS ? 2 : 1;
}

int main(int argc, char **argv)
{
    if (argc == 2 && !strcmp(argv[1], "--help"))
        return printf("%s%s", usage, help) < 0;
    if (argc == 2 && !strcmp(argv[1], "--version"))
        return printf("sumrdma bench %s\n", sumrdma_version()) < 0;
    if ((argc == 2 || argc == 3) && !strcmp(argv[1], "--serve"))
        return serve(argc == 3 ? argv[2] : "");
    if (argc == 2 && argv[1][0] != '-')
        return measure(argv[1]);
    fputs(usage, stderr);
    return 2;
}
