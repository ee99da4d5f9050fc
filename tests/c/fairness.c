/* What one client costs another, and what it locks. These need root. */
#include "hosts.h"
#include <sys/resource.h>

enum { BUSY = 3, BACKLOG = 30 };

static sumrdma_client *lone;
static int served_of[BUSY + 1], most_ahead;

/* The lone request has one byte. It arrives while the server is in the first frame of the backlog. */
static int count_turns(void *userdata, sumrdma_request *request)
{
    struct service *service = userdata;
    if (service->calls == 0) {
        OK(submit_filled(lone, ECHO, 1, 0));
        stays_quiet(lone, 300);
    } else if (request->size == 1) {
        for (size_t slot = 0; slot < LENGTH(served_of); slot++)
            most_ahead = served_of[slot] > most_ahead ? served_of[slot] : most_ahead;
    } else {
        served_of[request->ticket.connection.slot]++;
    }
    return service_call(service, request);
}

TEST(a_lone_request_waits_behind_at_most_one_frame_of_each_other_client)
{
    sumrdma_options *options = OPTIONS(.clients = BUSY + 1, .frames = 32, .message_size = 64, .timeout_ms = 30000);
    struct service *service = new_service(options);
    OK(sumrdma_on_call(service->server, count_turns, service));
    resume(service);
    sumrdma_client *busy[BUSY];
    lone = connected(service->address, options);
    for (int i = 0; i < BUSY; i++)
        busy[i] = connected(service->address, options);
    suspend(service);
    for (int i = 0; i < BUSY; i++) {
        for (uint64_t tag = 0; tag < BACKLOG; tag++)
            OK(submit_filled(busy[i], ECHO, 64, tag));
        stays_quiet(busy[i], 50);
    }
    resume(service);
    EVENTUALLY(service->calls);
    is_echo(completes(lone, 0, SUMRDMA_OK), 1);
    if (most_ahead > 1)
        FAIL("it waited behind %d frames of one client", most_ahead);
    for (int i = 0; i < BUSY; i++)
        for (uint64_t tag = 0; tag < BACKLOG; tag++)
            is_echo(completes(busy[i], tag, SUMRDMA_OK), 64);
}

static atomic_int served_meanwhile;

static int count_at_the_accept(void *userdata, const sumrdma_event *event)
{
    struct service *service = userdata;
    if (event->kind == SUMRDMA_EVENT_CONNECTED)
        served_meanwhile = service->calls;
    return 0;
}

/* The connect and the bystander's requests are both waiting when the server goes on. */
TEST(a_bystander_is_served_while_a_newcomer_with_large_frames_joins)
{
    sumrdma_options *large = OPTIONS(.clients = 2, .message_size = 2 << 20, .timeout_ms = 200000);
    struct service *service = start_service(large);
    sumrdma_client *bystander = connected(service->address, OPTIONS(.timeout_ms = 30000)), *newcomer = new_client(large);
    suspend(service);
    OK(sumrdma_on_connection(service->server, count_at_the_accept, service));
    int news = sumrdma_server_fd(service->server);
    EVENTUALLY(!sumrdma_server_poll(service->server) && !is_readable(news, 100));
    OK(sumrdma_submit_connect(newcomer, service->address, 0));
    while (!is_readable(news, 0))
        stays_quiet(newcomer, 10);
    for (uint64_t tag = 0; tag < 4; tag++)
        OK(submit_filled(bystander, ECHO, 4096, tag));
    stays_quiet(bystander, 300);
    resume(service);
    completes(newcomer, 0, SUMRDMA_OK);
    adds(newcomer);
    EQUAL(served_meanwhile, 4);
    for (uint64_t tag = 0; tag < 4; tag++)
        is_echo(completes(bystander, tag, SUMRDMA_OK), 4096);
}

/* Soft-RoCE counts what it locks as pinned, and software iWARP as pinned or locked. */
static long kibibytes_locked(void)
{
    long total = 0, figure;
    char line[200];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (sscanf(line, "VmPin: %ld", &figure) == 1 || sscanf(line, "VmLck: %ld", &figure) == 1)
            total += figure;
    fclose(status);
    return total;
}

TEST(a_client_locks_only_what_the_server_agreed_to_under_a_limit_that_its_own_sizes_exceed)
{
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1 << 20, 1 << 20}));
    become_nobody();
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, OPTIONS(.frames = 8, .message_size = 1 << 20));
    OK(submit_filled(client, ECHO, 4096, 1));
    is_echo(completes(client, 1, SUMRDMA_OK), 4096);
    long locked = kibibytes_locked();
    if (locked == 0 || locked > 1024)
        FAIL("both ends lock %ld KiB", locked);
}
