/* Living in somebody else's process: a daemon, a plugin, a pipeline, a prefork server. These need root. */
#define _GNU_SOURCE
#include "hosts.h"
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>

static struct service *service;
static sumrdma_client *client;

static void a_new_client_adds(void)
{
    adds(connected(service->address, NULL));
}

/* The kernel refuses a request that comes before the server's first turn under its new credentials.
 * librdmacm then leaks its id, so a test that calls this ends before LeakSanitizer looks. */
static void a_client_adds_by_its_second_try(void)
{
    sumrdma_client *first = new_client(NULL);
    if (sumrdma_connect(first, service->address) == SUMRDMA_REFUSED)
        OK(sumrdma_connect(first, service->address));
    adds(first);
}

static void a_new_server_serves(void)
{
    adds(connected(start_service(NULL)->address, NULL));
}

TEST(a_server_listens_as_root_and_serves_as_nobody)
{
    static struct service low;
    service = &low;
    strcpy(low.address, at_port(80));
    OK(sumrdma_listen(low.server = new_server(NULL), ":80"));
    become_nobody();
    resume(&low);
    a_client_adds_by_its_second_try();
    a_new_client_adds();
    suspend(&low);
    _exit(0);
}

TEST(a_server_that_has_clients_goes_on_after_setuid)
{
    service = start_service(NULL);
    client = connected(service->address, NULL);
    adds(client);
    suspend(service);
    become_nobody();
    /* The server learns of the change from the client's goodbye. */
    OK(sumrdma_client_close(client));
    EVENTUALLY(!sumrdma_server_poll(service->server) && service->events[SUMRDMA_EVENT_DISCONNECTED]);
    SAYS(service->last_reason, "changed its credentials");
    resume(service);
    a_new_client_adds();
}

TEST(a_client_that_connected_before_setuid_says_so_and_connects_again)
{
    service = start_service(NULL);
    client = connected(service->address, NULL);
    adds(client);
    suspend(service);
    become_nobody();
    EQUAL(sumrdma_add(client, 1, 2, &(uint32_t){0}), SUMRDMA_SYSTEM);
    SAYS(sumrdma_client_error(client), "changed its credentials, as setuid does");
    OK(sumrdma_connect(client, start_service(NULL)->address));
    adds(client);
}

/* A thread that is made before a setuid, and so gets credentials of its own. */
static struct {
    sem_t start, end;
    void (*work)(void);
} elder;

static void *work_as_told(void *unused)
{
    for (;; sem_post(&elder.end)) {
        /* setuid interrupts the wait. */
        while (sem_wait(&elder.start)) {
        }
        elder.work();
    }
    return unused;
}

static void start_elder(void)
{
    CHECK(!sem_init(&elder.start, 0, 0) && !sem_init(&elder.end, 0, 0));
    pthread_detach(spawn(work_as_told, NULL));
}

static void elder_begins(void (*work)(void))
{
    elder.work = work;
    sem_post(&elder.start);
}

static void elder_does(void (*work)(void))
{
    elder_begins(work);
    CHECK(!sem_wait(&elder.end));
}

static void serves(void)
{
    OK(sumrdma_serve(service->server));
}

TEST(a_program_makes_its_threads_listens_calls_setuid_and_serves_on_one_of_them)
{
    start_elder();
    service = new_service(NULL);
    become_nobody();
    elder_begins(serves);
    a_client_adds_by_its_second_try();
    a_new_client_adds();
    CHECK(!sumrdma_server_stop(service->server) && !sem_wait(&elder.end));
    OK(sumrdma_server_close(service->server));
    OK(sumrdma_listen(new_server(NULL), service->address));
    _exit(0);
}

TEST(a_server_that_has_no_client_yet_is_closed_after_setuid)
{
    service = new_service(NULL);
    become_nobody();
    OK(sumrdma_server_close(service->server));
    OK(sumrdma_listen(new_server(NULL), service->address));
}

static int served;

static void polls(void)
{
    /* A server that has just looked for connection events would not look again. */
    usleep(2000);
    served = served ?: sumrdma_server_poll(service->server);
}

TEST(a_server_that_keeps_moving_between_such_threads_says_why_it_cannot)
{
    start_elder();
    service = new_service(NULL);
    become_nobody();
    client = new_client(NULL);
    for (double end = seconds() + 20; !served;) {
        /* This fails while the last try is under way. */
        sumrdma_submit_connect(client, service->address, 0);
        sumrdma_client_poll(client, &(sumrdma_completion){0}, 1, &(size_t){0});
        /* So each request waits on the channel of the thread that does not come next. */
        polls();
        elder_does(polls);
        CHECK(seconds() < end);
    }
    EQUAL(served, SUMRDMA_WRONG_STATE);
    SAYS(sumrdma_server_error(service->server), "moved between threads that are older than a setuid");
    /* librdmacm leaks the id of a request that waited on a refused channel, so end before LeakSanitizer looks. */
    _exit(0);
}

static void is_told_and_connects_again(void)
{
    EQUAL(sumrdma_add(client, 1, 2, &(uint32_t){0}), SUMRDMA_WRONG_STATE);
    SAYS(sumrdma_client_error(client), "moved between threads that are older than a setuid");
    OK(sumrdma_connect(client, service->address));
    adds(client);
}

TEST(a_client_that_moves_between_such_threads_says_so_and_connects_again)
{
    start_elder();
    become_nobody();
    service = start_service(NULL);
    client = connected(service->address, NULL);
    adds(client);
    elder_does(is_told_and_connects_again);
}

/* A server in a process of its own, so that this one has no thread when it forks. */
static void fork_service(void)
{
    static struct service far;
    int line[2];
    CHECK(!pipe(line));
    if (!fork()) {
        CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
        CHECK(write(line[1], start_service(NULL)->address, sizeof far.address) == sizeof far.address);
        pause();
    }
    CHECK(read(line[0], far.address, sizeof far.address) == sizeof far.address);
    service = &far;
}

static void a_new_client_adds_in_two_generations(void)
{
    int before = open_descriptors();
    sumrdma_client *own = connected(service->address, NULL);
    adds(own);
    CHECK(passes_in_child(a_new_client_adds));
    adds(own);
    OK(sumrdma_client_close(own));
    EQUAL(open_descriptors(), before);
}

TEST(a_child_makes_clients_and_servers_of_its_own)
{
    fork_service();
    client = connected(service->address, NULL);
    adds(client);
    CHECK(passes_in_child(a_new_client_adds_in_two_generations));
    CHECK(passes_in_child(a_new_server_serves));
    adds(client);
    OK(sumrdma_client_close(client));
    CHECK(passes_in_child(a_new_client_adds));
}

static void serving_fails(void)
{
    alarm(10);
    EQUAL(sumrdma_serve(service->server), SUMRDMA_WRONG_STATE);
    SAYS(sumrdma_server_error(service->server), "listen or connect after the fork");
    OK(sumrdma_server_close(service->server));
}

TEST(a_child_cannot_serve_its_parents_listener_and_says_so)
{
    service = new_service(NULL);
    CHECK(passes_in_child(serving_fails));
    resume(service);
    a_new_client_adds();
}

static void closes_the_client(void)
{
    OK(sumrdma_client_close(client));
}

TEST(a_child_that_closes_its_parents_client_leaves_the_connection_alone)
{
    fork_service();
    client = connected(service->address, NULL);
    CHECK(passes_in_child(closes_the_client));
    adds(client);
}

static void connects_after_closing_all(void)
{
    CHECK(!close_range(3, ~0u, 0));
    connect_fails(service->address, SUMRDMA_SYSTEM, "closed a descriptor that librdmacm keeps");
}

TEST(a_child_that_closes_every_descriptor_is_told_what_it_lost)
{
    fork_service();
    OK(sumrdma_client_close(connected(service->address, NULL)));
    CHECK(passes_in_child(connects_after_closing_all));
}

TEST(closed_standard_descriptors_stay_closed)
{
    int kept[3], taken = 0;
    for (int i = 0; i < 3; i++)
        kept[i] = fcntl(i, F_DUPFD_CLOEXEC, 3);
    CHECK(!close_range(0, 2, 0));
    /* One thread, so that no call is under way when we look. */
    service = new_service(NULL);
    client = new_client(NULL);
    sumrdma_completion done;
    size_t count = 0;
    OK(sumrdma_submit_connect(client, service->address, 0));
    EVENTUALLY(!sumrdma_server_poll(service->server) && !sumrdma_client_poll(client, &done, 1, &count) && count);
    for (int i = 0; i < 3; i++)
        taken += fcntl(i, F_GETFD) >= 0;
    EQUAL(taken, 0);
    for (int i = 0; i < 3; i++)
        dup2(kept[i], i);
    OK(done.result);
    resume(service);
    adds(client);
}

TEST(the_server_program_runs_with_its_input_and_output_closed)
{
    shell("build/server :20041 <&- >&- 2>/dev/null & trap \"kill $!\" EXIT;"
          "until rdma resource show cm_id | grep -q \"LISTEN.* pid $! \"; do sleep 0.1; done;"
          "for sum in 1 2 3; do build/client $ADDR:20041 1 2 | grep -q ': 3' || exit 1; done");
}

static useconds_t delay;

static void *connect_and_stay(void *unused)
{
    sumrdma_connect(client, service->address);
    pause();
    return unused;
}

/* A process's first connect is the one that holds librdmacm's lock longest. */
static void a_first_connect_is_cancelled(void)
{
    alarm(20);
    client = new_client(NULL);
    pthread_t thread = spawn(connect_and_stay, NULL);
    usleep(delay);
    CHECK(!pthread_cancel(thread) && !pthread_join(thread, NULL));
    a_new_client_adds();
    OK(sumrdma_client_close(client));
}

TEST(a_thread_cancelled_while_it_connects_leaves_no_lock_behind)
{
    fork_service();
    for (delay = 1000; delay < 200000; delay *= 3)
        CHECK(passes_in_child(a_first_connect_is_cancelled));
}

static atomic_int finished;

static void *listen_and_close_though_cancelled(void *server)
{
    pthread_cancel(pthread_self());
    finished = !sumrdma_listen(server, at_port(0)) && !sumrdma_server_close(server) && !sumrdma_client_close(client);
    pthread_testcancel();
    return NULL;
}

TEST(a_cancellation_waits_until_setting_up_and_closing_are_over)
{
    void *result;
    fork_service();
    client = connected(service->address, NULL);
    CHECK(!pthread_join(spawn(listen_and_close_though_cancelled, new_server(NULL)), &result));
    CHECK(result == PTHREAD_CANCELED && finished);
}

/* Gives this process a /dev/infiniband of its own, and runs `command` in it. */
static void change_device_files(const char *command)
{
    char line[256];
    CHECK(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    snprintf(line, sizeof line, "copy=$(mktemp -d) && cp -a /dev/infiniband/. $copy && chmod 755 $copy && "
                                "mount --bind $copy /dev/infiniband && cd /dev/infiniband && %s", command);
    shell(line);
}

static const char *damage, *cure;
static int damage_result;

static void every_start_names_the_damage(void)
{
    change_device_files(damage);
    become_nobody();
    connect_fails(at_port(20000), damage_result, cure);
    listen_fails(at_port(0), damage_result, cure);
    listen_fails(":0", damage_result, cure);
}

TEST(no_rights_on_the_device_files)
{
    const char *damages[] = {"chmod 600 *", "chmod 600 rdma_cm", "chmod 600 uverbs*", "chmod 644 *", "chmod 700 ."};
    cure = "no permission to open the files in /dev/infiniband; give", damage_result = SUMRDMA_SYSTEM;
    for (size_t i = 0; i < LENGTH(damages); i++) {
        damage = damages[i];
        CHECK(passes_in_child(every_start_names_the_damage));
    }
}

TEST(a_container_without_the_device_files)
{
    const char *damages[] = {"rm *", "rm rdma_cm", "rm uverbs*"};
    cure = "/dev/infiniband lacks its files; give the container", damage_result = SUMRDMA_NO_DEVICE;
    for (size_t i = 0; i < LENGTH(damages); i++) {
        damage = damages[i];
        CHECK(passes_in_child(every_start_names_the_damage));
    }
}

static void only_the_second_device_is_forbidden(void)
{
    change_device_files("chmod 600 $(ls /sys/class/infiniband_verbs/*/ibdev | xargs grep -l rxe2 | cut -d/ -f5)");
    become_nobody();
    listen_fails("203.0.113.1:0", SUMRDMA_SYSTEM, "no permission");
    connect_fails("203.0.113.1", SUMRDMA_SYSTEM, "no permission");
    listen_fails("192.0.2.200:0", SUMRDMA_NOT_RDMA, "no RDMA device serves");
    a_new_server_serves();
}

TEST(no_rights_on_one_device_of_two)
{
    between(ADD_SECOND_DEVICE " && ip addr add 203.0.113.1/24 dev eth2", only_the_second_device_is_forbidden,
            DELETE_SECOND_DEVICE);
}

TEST(a_server_that_gives_up_its_rights_on_the_device_files_says_so)
{
    change_device_files("chmod 600 *");
    service = new_service(NULL);
    become_nobody();
    alarm(10);
    EQUAL(sumrdma_serve(service->server), SUMRDMA_SYSTEM);
    SAYS(sumrdma_server_error(service->server), "no permission");
}

static void serves_in_a_jail(void)
{
    service = new_service(NULL);
    CHECK(!chroot("/dev/shm") && !setuid(65534));
    alarm(10);
    EQUAL(sumrdma_serve(service->server), SUMRDMA_NO_DEVICE);
    SAYS(sumrdma_server_error(service->server), "keep /dev/infiniband and /sys within a chroot");
}

TEST(a_server_that_locks_itself_away_from_the_device_files_says_so)
{
    CHECK(passes_in_child(serves_in_a_jail));
}

static int connect_on_a_huge_page(void)
{
    enum { HUGE_PAGE = 2 << 20 };
    void *memory = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
    CHECK(memory != MAP_FAILED && (client = sumrdma_client_init(memory, HUGE_PAGE, NULL)));
    return sumrdma_connect(client, service->address);
}

/* Debian 12's libibverbs refuses the memory. Debian 13's takes it, and then it has to work. */
static void huge_pages_work_or_get_their_cure(void)
{
    setenv("RDMAV_FORK_SAFE", "1", 1);
    int result = connect_on_a_huge_page();
    if (result == SUMRDMA_OK) {
        adds(client);
        return;
    }
    EQUAL(result, SUMRDMA_SYSTEM);
    SAYS(sumrdma_client_error(client), "huge pages does not go with RDMAV_FORK_SAFE or ibv_fork_init; set RDMAV_HUGEPAGES_SAFE=1");
}

static void the_cure_for_huge_pages_works(void)
{
    setenv("RDMAV_FORK_SAFE", "1", 1);
    setenv("RDMAV_HUGEPAGES_SAFE", "1", 1);
    OK(connect_on_a_huge_page());
    adds(client);
}

TEST(memory_on_huge_pages_under_fork_safety)
{
    fork_service();
    between("echo 2 >/proc/sys/vm/nr_hugepages", huge_pages_work_or_get_their_cure, "echo 0 >/proc/sys/vm/nr_hugepages");
    between("echo 2 >/proc/sys/vm/nr_hugepages", the_cure_for_huge_pages_works, "echo 0 >/proc/sys/vm/nr_hugepages");
}

TEST(a_client_dropped_just_after_it_was_accepted_is_disconnected)
{
    service = new_service(NULL);
    client = new_client(NULL);
    struct pollfd request = {sumrdma_server_fd(service->server), POLLIN, 0};
    OK(sumrdma_server_poll(service->server));
    OK(sumrdma_submit_connect(client, service->address, 0));
    EVENTUALLY(!sumrdma_client_poll(client, NULL, 0, &(size_t){0}) && poll(&request, 1, 0) == 1);
    EVENTUALLY(!sumrdma_server_poll(service->server) && service->events[SUMRDMA_EVENT_CONNECTED]);
    OK(sumrdma_server_close(service->server));
    usleep(200000);
    EQUAL(next_completion(client).result, SUMRDMA_DISCONNECTED);
    SAYS(sumrdma_client_error(client), "the peer closed the connection");
}

TEST(a_client_that_leaves_just_before_it_is_accepted_has_disconnected)
{
    service = new_service(NULL);
    client = new_client(OPTIONS(.timeout_ms = 1000));
    EQUAL(sumrdma_connect(client, service->address), SUMRDMA_TIMEOUT);
    usleep(200000);
    EVENTUALLY(!sumrdma_server_poll(service->server) && service->last_result);
    SAYS(service->last_reason, "the peer closed the connection");
}
