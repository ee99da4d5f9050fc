/* Adds two numbers for each client that asks. */
#define _POSIX_C_SOURCE 200809L
#include <getopt.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sumrdma.h>

static const char usage[] = "usage: server [--quiet] [--clients N] [ADDRESS][:PORT]\n";
static const char help[] =
    "Adds numbers for RDMA clients until SIGINT or SIGTERM. By default it listens on every device,\n"
    "on port 20000. Given a port alone, such as :20000, it also waits for a first device.\n"
    "  --quiet      do not print a line for each sum\n"
    "  --clients N  hold up to N clients at once (1 to 65535; 256 by default)\n"
    "The exit status is 1 after a failure, and 2 for wrong arguments.\n";

static sumrdma_server *server;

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

static void stop(int signal)
{
    (void)signal;
    sumrdma_server_stop(server);
}

static void on_signals(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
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
    on_signals(stop);

    int result = sumrdma_listen(server, optind < argc ? argv[optind] : "");
    if (!result) {
        fprintf(stderr, "server: listening on %s\n", sumrdma_server_address(server));
        result = sumrdma_serve(server);
    }
    if (result)
        fprintf(stderr, "server: %s\n", sumrdma_server_error(server));
    on_signals(SIG_IGN);
    sumrdma_server_close(server);
    free(memory);
    return result == SUMRDMA_BAD_ADDRESS ? 2 : result != 0;
}
