/* Adds two numbers for each client that asks. */
#define _POSIX_C_SOURCE 200809L
#include <getopt.h>
#include <glob.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sumrdma.h>

static const char usage[] = "usage: server [--quiet] [--clients N] [ADDRESS][:PORT]\n";
static const char help[] =
    "Adds numbers for RDMA clients. By default it listens on every device, on port 20000. Given a\n"
    "port alone, such as :20000, it also waits for a first device.\n"
    "  --quiet      do not print a line for each sum\n"
    "  --clients N  hold up to N clients at once (1 to 65535; 256 by default)\n"
    "On SIGINT or SIGTERM it frees the port, gives its replies up to 10 seconds to arrive, and exits.\n"
    "A second such signal ends it at once. On SIGUSR1 it prints its counters on standard error.\n"
    "The exit status is 1 after a failure, and 2 for wrong arguments.\n";

enum { DRAIN_MS = 10000 };

static sumrdma_server *server;
static volatile sig_atomic_t stops, wants_counters;

static void print_sum(void *userdata, sumrdma_connection connection, uint32_t a, uint32_t b)
{
    (void)userdata, (void)connection;
    printf("client write %d and %d\n", (int32_t)a, (int32_t)b);
    fflush(stdout);
}

static int print_trouble(void *userdata, const sumrdma_event *event)
{
    (void)userdata;
    if (event->result && event->result != SUMRDMA_DISCONNECTED)
        fprintf(stderr, "server: client %s\n", event->reason);
    return 0;
}

static int has_device(void)
{
    glob_t devices;
    int found = !glob("/sys/class/infiniband/*", 0, NULL, &devices);
    globfree(&devices);
    return found;
}

static void print_counters(void)
{
    sumrdma_counters now = {.size = sizeof now};
    sumrdma_server_counters(server, &now);
    fprintf(stderr,
            "server: requests=%" PRIu64 " request_errors=%" PRIu64 " frames=%" PRIu64 " bytes_sent=%" PRIu64
            " bytes_received=%" PRIu64 " connections=%" PRIu64 " connection_errors=%" PRIu64 " refusals=%" PRIu64 "\n",
            now.requests, now.request_errors, now.frames, now.bytes_sent, now.bytes_received, now.connections,
            now.connection_errors, now.refusals);
}

/* A signal handler may only stop the server, so serve() does the rest. */
static void note_signal(int signal)
{
    if (signal == SIGUSR1)
        wants_counters = 1;
    else
        stops++;
    sumrdma_server_stop(server);
}

static void on_signals(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
}

static int serve(void)
{
    for (;;) {
        int result = sumrdma_serve(server);
        if (wants_counters) {
            wants_counters = 0;
            print_counters();
        }
        if (result || stops > 1)
            return result;
        if (stops) {
            /* Draining again, after a SIGUSR1, does not put the end off. */
            sumrdma_server_drain(server, DRAIN_MS);
            if (sumrdma_server_poll(server) == SUMRDMA_DRAINED)
                return SUMRDMA_OK;
        }
    }
}

int main(int argc, char **argv)
{
    static const struct option flags[] = {
        {"quiet", no_argument, NULL, 'q'}, {"clients", required_argument, NULL, 'c'},
        {"help", no_argument, NULL, 'h'},  {"version", no_argument, NULL, 'v'}, {0}};
    long clients = 256;
    int quiet = 0, wrong = 0;
    char *end;
    opterr = 0;
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        if (flag == 'h')
            return printf("%s%s", usage, help) < 0;
        if (flag == 'v')
            return printf("sumrdma server %s\n", sumrdma_version()) < 0;
        if (flag == 'c' && ((clients = strtol(optarg, &end, 10)) < 1 || clients > 65535 || *end)) {
            fputs("server: bad --clients; write a number from 1 to 65535\n", stderr);
            return 2;
        }
        quiet |= flag == 'q';
        wrong |= flag == '?';
    }
    if (wrong || argc - optind > 1) {
        fputs(usage, stderr);
        return 2;
    }

    /* The library would wait for a device, which is not what a first try wants. */
    if (optind == argc && !has_device()) {
        fputs("server: no RDMA device; load its driver and rdma_ucm, or make a soft one: "
              "rdma link add rxe0 type rxe netdev eth0\n", stderr);
        return 1;
    }

    sumrdma_options options = {.size = sizeof options, .clients = (uint32_t)clients};
    size_t size = sumrdma_server_bytes(&options);
    void *memory = malloc(size);
    server = sumrdma_server_init(memory, size, &options);
    sumrdma_on_sum(server, quiet ? NULL : print_sum, NULL);
    sumrdma_on_connection(server, print_trouble, NULL);
    on_signals(note_signal);

    int result = sumrdma_listen(server, optind < argc ? argv[optind] : "");
    if (!result) {
        fprintf(stderr, "server: listening on %s\n", sumrdma_server_address(server));
        result = serve();
    }
    if (result)
        fprintf(stderr, "server: %s\n", sumrdma_server_error(server));
    on_signals(SIG_IGN);
    sumrdma_server_close(server);
    free(memory);
    return result == SUMRDMA_BAD_ADDRESS ? 2 : result != 0;
}
