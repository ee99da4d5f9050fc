/* What one client costs another, and what it locks. These need root, and only the calls of release 1.0. */
#include "harness.h"
#include <sys/prctl.h>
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

static sumrdma_client *bystander;
static atomic_int served_meanwhile;

/* The bystander's requests arrive just as the newcomer is admitted. */
static int watch_the_newcomer(void *userdata, const sumrdma_event *event)
{
    if (event->kind == SUMRDMA_EVENT_CONNECTED)
        served_meanwhile = ((struct service *)userdata)->calls;
    if (event->kind == SUMRDMA_EVENT_ADMIT) {
        for (uint64_t tag = 0; tag < 4; tag++)
            OK(submit_filled(bystander, ECHO, 4096, tag));
        stays_quiet(bystander, 300);
    }
    return 0;
}

TEST(a_bystander_is_served_while_a_newcomer_with_large_frames_joins)
{
    sumrdma_options *large = OPTIONS(.clients = 2, .message_size = 2 << 20, .timeout_ms = 30000);
    struct service *service = start_service(large);
    bystander = connected(service->address, NULL);
    suspend(service);
    OK(sumrdma_on_connection(service->server, watch_the_newcomer, service));
    resume(service);
    adds(connected(service->address, large));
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

static void a_large_client_locks_little(void)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, OPTIONS(.frames = 8, .message_size = 1 << 20));
    OK(submit_filled(client, ECHO, 4096, 1));
    is_echo(completes(client, 1, SUMRDMA_OK), 4096);
    long locked = kibibytes_locked();
    if (locked == 0 || locked > 1024)
        FAIL("both ends lock %ld KiB", locked);
}

TEST(a_client_with_large_sizes_locks_only_what_the_server_agreed_to)
{
    a_large_client_locks_little();
}

TEST(a_client_connects_under_a_limit_that_its_own_sizes_exceed)
{
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1 << 20, 1 << 20}));
    /* LeakSanitizer needs a dumpable process. */
    CHECK(!setgid(65534) && !setuid(65534) && !prctl(PR_SET_DUMPABLE, 1));
    a_large_client_locks_little();
}
