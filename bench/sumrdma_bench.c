/* Measures sumrdma between two machines. */
#include "work.h"
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

static const char usage[] = "usage: sumrdma-bench --serve [ADDRESS][:PORT] | [--quick] HOST[:PORT]\n";
static const char help[] =
    "Start it with --serve on one machine, then with that HOST on another. Both spin, so give each a\n"
    "core; the server runs until killed. Every answer is checked.\n"
    "The first four lines have the round trip of one sum, the rates of pipelined sums, and the\n"
    "bandwidth of 64 KiB calls, measured for about a second each. Then a table sweeps calls of 16 bytes\n"
    "to 1 MiB, sent in place and answered with 16 bytes, with up to 64 in flight.\n"
    "  --quick  print the first four lines only\n"
    "The exit status is 1 after a failure, 2 for wrong arguments, and 3 for a wrong answer.\n";

/* The sweep's sizes and depths each grow fourfold. */
enum { SMALLEST = 16, LARGEST = 1 << 20, DEEPEST = 64, STEP = 4 };
static const double seconds_a_point = 0.1;

/* A connection locks little more than WINDOW_BYTES at each end. Two then fit the usual limit of 8 MiB,
 * which matters while the server has yet to close the last one. */
enum { MOST_FRAMES = 16, WINDOW_BYTES = 3 << 20 };

/* On a lossy link such a window waits for many resends, and all of them must fit in one timeout. */
enum { ACK_TIMEOUT = 15 };

static sumrdma_client *client;
static void *client_memory;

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

static void connect_client(const char *host, sumrdma_options options)
{
    options.size = sizeof options;
    options.spin_us = SUMRDMA_SPIN_ALWAYS;
    options.ack_timeout = ACK_TIMEOUT;
    size_t size = sumrdma_client_bytes(&options);
    client_memory = malloc(size);
    client = sumrdma_client_init(client_memory, size, &options);
    check(sumrdma_connect(client, host));
}

static void close_client(void)
{
    sumrdma_client_close(client);
    free(client_memory);
}

/* Requests a second. */
static double rate(int (*work)(sumrdma_client *, size_t), size_t batch)
{
    double start = now(), done = 0;
    for (; now() - start < 1; done += batch)
        check(work(client, batch));
    return done / (now() - start);
}

/* Scripts read these four lines, so their words and their order stay as they are. */
static void print_summary(const char *host)
{
    static double times[1000000];
    size_t count = 0;
    connect_client(host, (sumrdma_options){.frames = 8, .message_size = LARGE});
    /* Only a server of this program has the method, so find out first. */
    check(sumrdma_call(client, ENDS, times, 8, times, ENDS_REPLY, NULL));
    for (double start = now(), last = start; last - start < 1 && count < sizeof times / sizeof *times; count++) {
        check(lone_sum(client, count));
        times[count] = now() - last;
        last += times[count];
    }
    qsort(times, count, sizeof *times, by_size);
    printf("one sum           %.2f us, 99th percentile %.2f us\n", 1e6 * times[count / 2],
           1e6 * times[count * 99 / 100]);
    printf("sumrdma_submit    %.2f million sums a second\n", rate(submitted_sums, 4 * BATCH) / 1e6);
    printf("sumrdma_add_many  %.2f million sums a second\n", rate(many_sums, 4 * BATCH) / 1e6);
    printf("64 KiB calls      %.1f MB a second\n", rate(large_calls, 64) * LARGE / 1e6);
    close_client();
}

/* Keeps `depth` requests in flight for a while, or as many as the window holds. Gives the seconds for each. */
static double run_stream(struct stream *stream, size_t depth)
{
    double start = now();
    do
        check(advance(client, stream, stream->ended + depth));
    while (now() - start < seconds_a_point);
    while (stream->ended < stream->sent)
        check(advance(client, stream, stream->sent));
    return (now() - start) / stream->ended;
}

/* Prints a line for each depth, until the window holds no more. */
static void print_depths(size_t size)
{
    for (size_t depth = 1, reached = 0; depth <= DEEPEST; depth *= STEP) {
        struct stream stream = {.kind = CALLS_IN_PLACE, .size = size};
        double each = run_stream(&stream, depth);
        if (stream.depth <= reached)
            return;
        reached = stream.depth;
        printf("%8zu %6zu %12.0f %10.0f %12.0f\n", size, reached, 1 / each, 8 * size / each / 1e6, 1e9 * each);
    }
}

/* Each size has a connection of its own, whose window suits it. */
static void print_sweep(const char *host)
{
    printf("\n%8s %6s %12s %10s %12s\n", "bytes", "depth", "calls/s", "Mbit/s", "ns/call");
    for (size_t size = SMALLEST; size <= LARGEST; size *= STEP) {
        uint32_t message_size = MAX(size, LARGE), frames = MIN(WINDOW_BYTES / message_size, MOST_FRAMES);
        connect_client(host, (sumrdma_options){.frames = frames, .message_size = message_size, .reply_size = LARGE});
        size_t most = sumrdma_message_size(client);
        if (size > most) {
            printf("This server takes at most %zu bytes.\n", most);
            close_client();
            return;
        }
        print_depths(size);
        close_client();
    }
}

static int measure(const char *host, bool sweeps)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    print_summary(host);
    if (sweeps)
        print_sweep(host);
    return 0;
}

static int serve(const char *address)
{
    /* The handler only copies bytes, so a client that rewrites its request can harm nobody else. */
    const sumrdma_options options = {
        .size = sizeof options,
        .clients = 16,
        .frames = MOST_FRAMES,
        .message_size = LARGEST,
        .reply_size = LARGE,
        .spin_us = SUMRDMA_SPIN_ALWAYS,
        .ack_timeout = ACK_TIMEOUT,
        .in_place = 1,
    };
    size_t size = sumrdma_server_bytes(&options);
    sumrdma_server *server = sumrdma_server_init(malloc(size), size, &options);
    sumrdma_on_call(server, serve_call, NULL);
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
        return measure(argv[1], true);
    if (argc == 3 && !strcmp(argv[1], "--quick") && argv[2][0] != '-')
        return measure(argv[2], false);
    if (argc == 3 && argv[1][0] != '-' && !strcmp(argv[2], "--quick"))
        return measure(argv[1], false);
    fputs(usage, stderr);
    return 2;
}
