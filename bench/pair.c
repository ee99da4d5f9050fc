/* Short rounds of several kinds of work, interleaved, between two pinned processes.
 *   pair HOST ROUNDS KIND...
 * Each round prints, for each kind: round, kind, microseconds a request, and their 99th percentile. */
#define _GNU_SOURCE
#include "../tests/plain/plain.h"
#include "work.h"
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { WARM_UP = 20, LONE = 400, CROWD = 640 };
enum way { SUMRDMA, IMMEDIATE, WRITE_WAIT_NOTIFY };

#define SPINNING .spin_us = SUMRDMA_SPIN_ALWAYS
static struct kind {
    const char *name;
    enum way way;
    sumrdma_options options;
    /* Pipelined work and its size; without it, lone sums. */
    int (*work)(sumrdma_client *, size_t);
    size_t count;
    int one_cpu;
    sumrdma_client *client;
    sumrdma_server *server;
    struct plain listener, end;
} kinds[] = {
    {"ours", .options = {SPINNING}},
    {"defaults", .way = SUMRDMA},
    {"plain", .way = IMMEDIATE},
    {"original", .way = WRITE_WAIT_NOTIFY},
    {"submit", .options = {SPINNING}, .work = submitted_sums, .count = 8 * BATCH},
    {"add_many", .options = {SPINNING}, .work = many_sums, .count = 8 * BATCH},
    {"large", .options = {SPINNING, .message_size = LARGE}, .work = large_calls, .count = 100},
    {"in_place", .options = {SPINNING, .message_size = LARGE, .in_place = 1},
     .work = large_calls_in_place, .count = 100},
    {"crowd", .options = {SPINNING, .clients = CROWD}},
    {"one_cpu", .one_cpu = 1},
    {"one_cpu_no_spin", .options = {.spin_us = SUMRDMA_SPIN_NEVER}, .one_cpu = 1},
};

static const char *host;
static int orders[2], reports[2];
static sumrdma_server *volatile serving;

static void pin(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    CHECK(!sched_setaffinity(0, sizeof set, &set));
}

static void tell(int line[2], int number)
{
    CHECK(write(line[1], &number, sizeof number) == sizeof number);
}

static int hear(int line[2])
{
    int number;
    CHECK(read(line[0], &number, sizeof number) == sizeof number);
    return number;
}

static void stop(int signal)
{
    (void)signal;
    sumrdma_server_stop(serving);
}

/* Plain verbs at their best: inline, one post in eight signalled, and the receive off the path. */
static void ready(struct plain *end)
{
    end->spin = end->lazy = 1;
    plain_receive(end, 16, 4);
    plain_receive(end, 16, 4);
}

static void plain_sum(struct plain *end, enum way way, uint32_t a)
{
    uint32_t *words = (uint32_t *)end->buffer;
    words[0] = a;
    words[1] = 7;
    if (way == IMMEDIATE) {
        plain_post(end, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 8, 0, 0);
    } else {
        end->posts = 7;
        plain_post(end, IBV_WR_RDMA_WRITE, 0, 8, 0, 0);
        EQUAL(plain_wait(end).status, IBV_WC_SUCCESS);
        plain_post(end, IBV_WR_SEND, 0, 1, 0, 0);
    }
    CHECK(plain_await_message(end).status == IBV_WC_SUCCESS && words[4] == a + 7);
    plain_receive(end, 16, 4);
}

static void plain_serve(struct plain *end)
{
    uint32_t *words = (uint32_t *)end->buffer;
    for (int i = 0; i < WARM_UP + LONE; i++) {
        EQUAL(plain_await_message(end).status, IBV_WC_SUCCESS);
        words[2] = words[0] + words[1];
        plain_post(end, IBV_WR_SEND, 8, 4, 0, 0);
        plain_receive(end, 16, 4);
    }
}

/* The first order for a kind sets it up. Each later one is a round. */
static void obey(struct kind *kind)
{
    pin(!kind->one_cpu);
    if (kind->way != SUMRDMA && !kind->end.id) {
        tell(reports, plain_listen(&kind->listener, host, 0));
        plain_request(&kind->listener, &kind->end);
        ready(&kind->end);
        plain_accept(&kind->end, NULL, 16);
    } else if (kind->way != SUMRDMA) {
        tell(reports, 0);
        plain_serve(&kind->end);
    } else {
        if (!kind->server) {
            size_t size = sumrdma_server_bytes(&kind->options);
            kind->server = sumrdma_server_init(malloc(size), size, &kind->options);
            CHECK(!sumrdma_on_call(kind->server, serve_call, NULL) && !sumrdma_listen(kind->server, ":0"));
        }
        serving = kind->server;
        tell(reports, atoi(strrchr(sumrdma_server_address(serving), ':') + 1));
        CHECK(!sumrdma_serve(serving));
    }
    tell(reports, 0);
}

static void set_up(struct kind *kind, int port)
{
    char address[300];
    snprintf(address, sizeof address, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
    if (kind->way != SUMRDMA) {
        CHECK(plain_connect(&kind->end, address, NULL, 0));
        ready(&kind->end);
    }
    for (uint32_t i = 0; kind->way == SUMRDMA && (!i || i < kind->options.clients); i++) {
        size_t size = sumrdma_client_bytes(&kind->options);
        kind->client = sumrdma_client_init(malloc(size), size, &kind->options);
        if (sumrdma_connect(kind->client, address))
            FAIL("%s", sumrdma_client_error(kind->client));
    }
}

static void measure(struct kind *kind, int round)
{
    if (kind->work) {
        double start = seconds();
        EQUAL(kind->work(kind->client, kind->count), 0);
        printf("%d %s %.4f\n", round, kind->name, 1e6 * (seconds() - start) / kind->count);
        return;
    }
    double times[WARM_UP + LONE], total = 0, last = seconds();
    for (int i = 0; i < WARM_UP + LONE; i++) {
        if (kind->way == SUMRDMA)
            CHECK(!lone_sum(kind->client, i));
        else
            plain_sum(&kind->end, kind->way, i);
        times[i] = seconds() - last;
        last += times[i];
        total += i < WARM_UP ? 0 : times[i];
    }
    qsort(times + WARM_UP, LONE, sizeof *times, by_size);
    printf("%d %s %.4f %.4f\n", round, kind->name, 1e6 * total / LONE, 1e6 * times[WARM_UP + LONE * 99 / 100]);
}

int main(int argc, char **argv)
{
    enum { KINDS = sizeof kinds / sizeof *kinds };
    CHECK(argc > 3 && !pipe(orders) && !pipe(reports));
    host = argv[1];
    for (int i = 0; i < KINDS; i++)
        kinds[i].options.size = sizeof(sumrdma_options);
    pid_t server = fork();
    if (!server) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGUSR1, stop);
        for (;;)
            obey(&kinds[hear(orders)]);
    }
    close(reports[1]);
    pin(0);
    /* The order rotates, so that no kind always follows the same other. */
    for (int round = 0, count = argc - 3; round <= atoi(argv[2]); round++) {
        for (int turn = 0; turn < count; turn++) {
            int index = 0;
            while (strcmp(kinds[index].name, argv[3 + (turn + round) % count]))
                CHECK(++index < KINDS);
            tell(orders, index);
            int port = hear(reports);
            if (round == 0)
                set_up(&kinds[index], port);
            else
                measure(&kinds[index], round);
            if (kinds[index].way == SUMRDMA)
                kill(server, SIGUSR1);
            hear(reports);
        }
    }
    kill(server, SIGKILL);
    return wait(NULL) != server;
}
