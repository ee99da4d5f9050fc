/* What happens to processes: limits, signals and forks. These need root. */
#include "hosts.h"
#include "lending.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

static char address[80];
static pid_t server;

static void become_user(rlim_t kibibytes)
{
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){kibibytes * 1024, kibibytes * 1024}));
    become_nobody();
}

/* A server in a process of its own, which ends with this one. */
static void fork_server(rlim_t kibibytes, const sumrdma_options *options)
{
    int line[2], alive[2];
    CHECK(!pipe(line) && !pipe(alive));
    if (!(server = fork())) {
        close(alive[1]);
        become_user(kibibytes);
        /* A test that fails may leave this stopped, and holding its output open. */
        CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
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
    SAYS(sumrdma_client_error(second), "on rxe0: locked memory is too low: the limit is 64 KiB and the need at least 88 KiB; raise `ulimit -l`");
    adds(first);
}

TEST(a_server_out_of_locked_memory_tells_the_client_and_serves_the_rest)
{
    fork_server(64, NULL);
    sumrdma_client *first = connected(address, NULL), *second = new_client(NULL);
    EQUAL(sumrdma_connect(second, address), SUMRDMA_LOCKED_MEMORY);
    SAYS(sumrdma_client_error(second), "the server's locked memory is too low: the limit is 64 KiB and the need at least 2560 KiB");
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

TEST(a_call_outlasts_a_stop_of_both_ends_that_is_longer_than_its_timeout)
{
    int ready[2], go[2], status;
    fork_server(8192, OPTIONS(.timeout_ms = 2000));
    CHECK(!pipe(ready) && !pipe(go));
    pid_t child = fork();
    if (!child) {
        sumrdma_client *client = connected(address, OPTIONS(.timeout_ms = 2000));
        adds(client);
        CHECK(write(ready[1], "", 1) == 1 && read(go[0], &status, 1) == 1);
        adds(client);
        adds(client);
        _exit(0);
    }
    CHECK(read(ready[0], &status, 1) == 1);
    CHECK(!kill(server, SIGSTOP) && waitpid(server, NULL, WUNTRACED) == server && write(go[1], "", 1) == 1);
    usleep(100000);
    CHECK(!kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    usleep(2200000);
    /* The client is first, and finds no answer. */
    CHECK(!kill(child, SIGCONT) && !usleep(200000) && !kill(server, SIGCONT));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static struct service *inherited;

static void stop_on_signal(int signal)
{
    (void)signal;
    sumrdma_server_stop(inherited->server);
}

static void is_terminated(void)
{
    raise(SIGTERM);
}

TEST(a_child_that_runs_its_parents_signal_handler_does_not_stop_the_server)
{
    inherited = start_service(NULL);
    signal(SIGTERM, stop_on_signal);
    CHECK(passes_in_child(is_terminated));
    adds(connected(inherited->address, NULL));
    is_terminated();
    await_end(inherited);
}

enum { MISUSES = 13 };
static int misuse;

/* Whatever the first call gives, polls and closes follow it. */
static void misuses_the_rig(void)
{
    sumrdma_ticket ticket = rig.request.ticket;
    alarm(10);
    switch (misuse) {
    case 0: EQUAL(sumrdma_add(rig.client, 1, 2, &(uint32_t){0}), SUMRDMA_WRONG_STATE); break;
    case 1: lend(PULL, rig.loan, rig.size), sumrdma_flush(rig.client); break;
    case 2: sumrdma_cancel(rig.client, HOLD); break;
    case 3: sumrdma_submit_disconnect(rig.client, 0); break;
    case 4: CHECK(sumrdma_connect(rig.client, rig.service->address)); break;
    case 5: sumrdma_server_stop(rig.server); break;
    case 6: sumrdma_server_drain(rig.server, 0); break;
    case 7: EQUAL(sumrdma_serve(rig.server), SUMRDMA_WRONG_STATE); CHECK(sumrdma_listen(rig.server, at_port(0))); break;
    case 8: sumrdma_finish(rig.server, ticket, SUMRDMA_HANDLER_ERROR, 0); break;
    case 9: move(PULL, ticket, 0, rig.range, rig.size); break;
    case 10: move(PUSH, ticket, 0, rig.range, rig.size); break;
    case 11: sumrdma_disconnect(rig.server, ticket.connection); break;
    case 12: CHECK(!sumrdma_client_close(rig.client) && !sumrdma_server_close(rig.server)); return;
    }
    for (int i = 0; i < 3; i++)
        sumrdma_server_poll(rig.server), sumrdma_client_poll(rig.client, &rig.completion, 1, &(size_t){0});
    CHECK(!sumrdma_client_close(rig.client) && !sumrdma_server_close(rig.server));
}

TEST(no_call_of_a_child_reaches_its_parents_connection)
{
    set_up_rig(4 * KIB);
    memset(rig.loan, REUSED, rig.size);
    for (misuse = 0; misuse < MISUSES; misuse++) {
        sumrdma_ticket ticket = hold(rig.loan, rig.size);
        /* The child must not take this request's completion, nor its wake-up. */
        CHECK(!submit_filled(rig.client, ECHO, 100, 7) && !sumrdma_flush(rig.client));
        CHECK(passes_in_child(misuses_the_rig));
        next_result();
        is_echo(rig.completion, 100);
        OK(sumrdma_wanted(rig.server, ticket));
        finish(ticket);
        CHECK(is_all(rig.loan, rig.size, REUSED) && is_all(rig.range, rig.size, BLANK));
    }
    EQUAL(rig.requests, MISUSES);
    moves_both_ways(rig.size);
    resume(rig.service);
    adds(connected(rig.service->address, NULL));
    suspend(rig.service);
    EQUAL(rig.service->events[SUMRDMA_EVENT_DISCONNECTED], 0);
}

static void *in_shared_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static void is_refused_everything(void)
{
    int results[] = {
        sumrdma_add(rig.client, 1, 2, &(uint32_t){0}), sumrdma_submit(rig.client, ECHO, "", 1, 1, 0),
        sumrdma_flush(rig.client), sumrdma_client_poll(rig.client, &rig.completion, 1, &(size_t){0}),
        sumrdma_cancel(rig.client, 0), sumrdma_set_deadline(rig.client, 1), sumrdma_submit_disconnect(rig.client, 0),
        sumrdma_connect(rig.client, address), sumrdma_client_close(rig.client),
        sumrdma_server_poll(rig.server), sumrdma_serve(rig.server), sumrdma_server_stop(rig.server),
        sumrdma_server_drain(rig.server, 0), sumrdma_on_call(rig.server, NULL, NULL),
        sumrdma_listen(rig.server, at_port(0)), sumrdma_finish(rig.server, rig.request.ticket, 0, 0),
        sumrdma_listen_shared(new_server(NULL), rig.server), sumrdma_server_close(rig.server)};
    for (size_t i = 0; i < LENGTH(results); i++)
        EQUAL(results[i], SUMRDMA_WRONG_STATE);
    CHECK(sumrdma_client_fd(rig.client) == -1 && sumrdma_server_fd(rig.server) == -1);
    SAYS(sumrdma_client_error(rig.client), "another process's, in memory that they share");
    SAYS(sumrdma_server_error(rig.server), "another process's, in memory that they share");
}

TEST(no_call_of_a_child_touches_objects_in_shared_memory)
{
    static struct service service;
    size_t sizes[] = {sumrdma_client_bytes(NULL), sumrdma_server_bytes(OPTIONS(.clients = 1))};
    char *client_memory = in_shared_memory(sizes[0]), *server_memory = in_shared_memory(sizes[1]);
    rig.client = sumrdma_client_init(client_memory, sizes[0], NULL);
    rig.server = service.server = sumrdma_server_init(server_memory, sizes[1], OPTIONS(.clients = 1));
    rig.service = &service;
    start_listening(), connect_client();
    char *before = malloc(sizes[0] + sizes[1]);
    memcpy(before, client_memory, sizes[0]), memcpy(before + sizes[0], server_memory, sizes[1]);
    CHECK(passes_in_child(is_refused_everything));
    CHECK(!memcmp(before, client_memory, sizes[0]) && !memcmp(before + sizes[0], server_memory, sizes[1]));
    free(before);
    resume(&service), adds(rig.client), suspend(&service);
    CHECK(!sumrdma_client_close(rig.client) && !sumrdma_server_close(rig.server));
}

static void makes_the_client(void)
{
    CHECK(sumrdma_client_init(rig.client, SUMRDMA_CLIENT_BYTES, NULL) == rig.client);
}

static void cannot_close_the_client(void)
{
    CHECK(new_client(NULL));
    EQUAL(sumrdma_client_close(rig.client), SUMRDMA_WRONG_STATE);
}

TEST(nor_does_a_sibling_or_a_parent_touch_a_childs)
{
    rig.client = in_shared_memory(SUMRDMA_CLIENT_BYTES);
    CHECK(passes_in_child(makes_the_client) && passes_in_child(cannot_close_the_client));
    cannot_close_the_client();
}
