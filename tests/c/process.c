/* What happens to processes: limits, signals and forks. These need root. */
#include "harness.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

static char address[80];
static pid_t server;

static void become_user(rlim_t kibibytes)
{
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){kibibytes * 1024, kibibytes * 1024}));
    /* LeakSanitizer needs a dumpable process. */
    CHECK(!setgid(65534) && !setuid(65534) && !prctl(PR_SET_DUMPABLE, 1));
}

/* A server in a process of its own, which ends with this one. */
static void fork_server(rlim_t kibibytes, const sumrdma_options *options)
{
    int line[2], alive[2];
    CHECK(!pipe(line) && !pipe(alive));
    if (!(server = fork())) {
        close(alive[1]);
        become_user(kibibytes);
        CHECK(write(line[1], start_service(options)->address, 80) == 80);
        _exit(read(alive[0], address, 1));
    }
    CHECK(read(line[0], address, 80) == 80);
}

TEST(the_defaults_fit_in_64_kib_of_locked_memory_and_more_is_refused)
{
    fork_server(64, NULL);
    become_user(64);
    sumrdma_client *first = connected(address, NULL), *second = new_client(NULL);
    adds(first);
    EQUAL(sumrdma_connect(second, address), SUMRDMA_LOCKED_MEMORY);
    SAYS(sumrdma_client_error(second), "on rxe0: locked memory is too low: the limit is 64 KiB and the need at least 44 KiB; raise `ulimit -l`");
    adds(first);
}

TEST(a_server_out_of_locked_memory_tells_the_client_and_serves_the_rest)
{
    fork_server(64, NULL);
    sumrdma_client *first = connected(address, NULL), *second = new_client(NULL);
    EQUAL(sumrdma_connect(second, address), SUMRDMA_LOCKED_MEMORY);
    SAYS(sumrdma_client_error(second), "the server's locked memory is too low: the limit is 64 KiB and the need at least 80 KiB");
    adds(first);
    EQUAL(classic_add(address, ORIGINAL, 1, 2), 3);
}

TEST(a_full_default_server_fits_in_8_mib_of_locked_memory)
{
    fork_server(8192, NULL);
    become_user(8192);
    for (int i = 0; i < 64; i++)
        adds(connected(address, NULL));
    sumrdma_client *large = new_client(OPTIONS(.message_size = 1 << 20));
    EQUAL(sumrdma_connect(large, address), SUMRDMA_LOCKED_MEMORY);
    SAYS(sumrdma_client_error(large), "8192 KiB");
}

/* Leaves exactly `spare` descriptors free, and gives the limit to restore. */
static struct rlimit leave_descriptors(int spare)
{
    struct rlimit before;
    int limit = 0;
    for (; fcntl(limit, F_GETFD) >= 0 || spare-- > 0; limit++) {
    }
    CHECK(!getrlimit(RLIMIT_NOFILE, &before) && !setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, before.rlim_max}));
    return before;
}

TEST(a_client_without_descriptors_says_so_at_each_step_and_leaks_none)
{
    static char memory[SUMRDMA_CLIENT_BYTES];
    fork_server(8192, NULL);
    int failures = 0;
    for (int result = 1; result; failures++) {
        struct rlimit before = leave_descriptors(failures);
        sumrdma_client *client = sumrdma_client_init(memory, sizeof memory, NULL);
        CHECK(client || errno == EMFILE);
        if ((result = sumrdma_connect(client, address)))
            SAYS(sumrdma_client_error(client), "descriptors");
        else
            adds(client);
        sumrdma_client_close(client);
        CHECK(!setrlimit(RLIMIT_NOFILE, &before) && failures < 16);
    }
    CHECK(failures > 4);
}

TEST(a_server_without_descriptors_refuses_and_recovers)
{
    struct service *service = start_service(NULL), *other = start_service(NULL);
    sumrdma_client *client = connected(other->address, NULL);
    OK(sumrdma_submit_disconnect(client, 0));
    OK(next_completion(client).result);
    dropped(other, 1, SUMRDMA_DISCONNECTED, "closed");
    struct rlimit before = leave_descriptors(1);
    EQUAL(sumrdma_connect(client, service->address), SUMRDMA_REFUSED);
    EVENTUALLY(service->events[SUMRDMA_EVENT_REFUSED]);
    SAYS(service->last_reason, "ulimit -n");
    CHECK(!setrlimit(RLIMIT_NOFILE, &before));
    OK(sumrdma_connect(client, service->address));
    adds(client);
}

static atomic_int signals, storming = 1;

static void count_signal(int signal)
{
    signals += signal == SIGUSR1;
}

static void *storm(void *targets)
{
    for (int i = 0; storming; i++, usleep(200))
        pthread_kill(((pthread_t *)targets)[i % 2], SIGUSR1);
    return NULL;
}

TEST(a_storm_of_signals_changes_neither_answers_nor_deadlines)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL);
    struct service *service = start_service(OPTIONS(.spin_us = SUMRDMA_SPIN_NEVER));
    pthread_t targets[] = {pthread_self(), service->thread}, thread = spawn(storm, targets);
    for (int round = 0; round < 10; round++) {
        sumrdma_client *client = connected(service->address, OPTIONS(.spin_us = SUMRDMA_SPIN_NEVER));
        for (int i = 0; i < 100; i++)
            adds(client);
        OK(sumrdma_client_close(client));
    }
    sumrdma_client *client = connected(service->address, OPTIONS(.timeout_ms = 1000));
    double start = seconds();
    EQUAL(sumrdma_call(client, DEFER, NULL, 0, NULL, 0, NULL), SUMRDMA_TIMEOUT);
    CHECK(seconds() - start >= 1 && signals > 100);
    storming = 0;
    pthread_join(thread, NULL);
}

TEST(fork_and_system_leave_connections_alone)
{
    shell("ls /proc/self/fd >/run/descriptors");
    sumrdma_client *client = connected(start_service(NULL)->address, NULL);
    char request[4096], reply[4096];
    for (int round = 0; round < 3; round++) {
        pid_t child = fork();
        if (!child)
            pause();
        memset(request, 'a' + round, sizeof request);
        OK(sumrdma_call(client, ECHO, request, sizeof request, reply, sizeof reply, NULL));
        CHECK(!memcmp(request, reply, sizeof reply) && !kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
        shell("ls /proc/self/fd | cmp - /run/descriptors");
        adds(client);
    }
}

TEST(a_client_stopped_past_its_deadline_still_gets_the_answer_that_came)
{
    int line[2], status;
    CHECK(!pipe(line));
    pid_t child = fork();
    if (!child) {
        CHECK(read(line[0], address, 80) == 80);
        _exit(sumrdma_call(connected(address, OPTIONS(.timeout_ms = 1500)), DEFER, NULL, 0, NULL, 0, NULL));
    }
    struct service *service = start_service(OPTIONS(.timeout_ms = 500));
    CHECK(write(line[1], service->address, 80) == 80);
    EVENTUALLY(service->kept);
    CHECK(!kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child);
    OK(sumrdma_call(connected(service->address, NULL), RELEASE, NULL, 0, NULL, 0, NULL));
    sleep(2);
    CHECK(!kill(child, SIGCONT) && waitpid(child, &status, 0) == child && status == 0);
}

TEST(a_stopped_server_times_requests_out_and_then_blames_no_idle_client)
{
    fork_server(8192, OPTIONS(.timeout_ms = 500));
    sumrdma_client *idle = connected(address, NULL), *busy = connected(address, OPTIONS(.timeout_ms = 1500));
    CHECK(!kill(server, SIGSTOP) && waitpid(server, NULL, WUNTRACED) == server);
    EQUAL(sumrdma_add(busy, 1, 2, &(uint32_t){0}), SUMRDMA_TIMEOUT);
    CHECK(!kill(server, SIGCONT));
    OK(sumrdma_connect(busy, address));
    adds(busy), adds(idle);
}
