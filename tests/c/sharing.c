/* Several servers behind one port. */
#include "hosts.h"
#include "keeper.h"
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

static void start_three(struct service *three[3], const sumrdma_options *options)
{
    three[0] = new_service(options);
    three[1] = share(three[0], options);
    three[2] = share(three[0], options);
    for (int i = 0; i < 3; i++)
        resume(three[i]);
}

static int connects_of(struct service *service)
{
    return service->events[SUMRDMA_EVENT_CONNECTED];
}

TEST(twelve_clients_of_three_servers_land_four_on_each)
{
    struct service *three[3];
    start_three(three, NULL);
    for (int i = 0; i < 12; i++)
        adds(connected(three[0]->address, NULL));
    for (int i = 0; i < 3; i++) {
        EQUAL(connects_of(three[i]), 4);
        EQUAL(three[i]->events[SUMRDMA_EVENT_ADMIT], 4);
        EQUAL(three[i]->sums, 4);
    }
}

TEST(a_free_slot_is_found_wherever_it_is)
{
    struct service *three[3];
    sumrdma_client *clients[3], *late = new_client(NULL);
    start_three(three, OPTIONS(.clients = 1));
    for (int i = 0; i < 3; i++)
        clients[i] = connected(three[0]->address, NULL);
    for (int i = 0; i < 3; i++) {
        EQUAL(sumrdma_connect(late, three[0]->address), SUMRDMA_SERVER_FULL);
        OK(sumrdma_client_close(clients[i]));
        dropped(three[i], 1, SUMRDMA_DISCONNECTED, "closed");
        EQUAL(classic_add(three[0]->address, ORIGINAL, 2, i), 2 + i);
        dropped(three[i], 2, SUMRDMA_DISCONNECTED, "closed");
        adds(connected(three[0]->address, NULL));
        EQUAL(three[i]->sums, 2);
    }
}

TEST(a_member_admits_its_own_peers_and_a_refusal_costs_no_slot)
{
    struct service *first = new_service(OPTIONS(.clients = 1)), *member = share(first, OPTIONS(.clients = 1));
    resume(first), resume(member);
    connected(first->address, NULL);
    member->refusing = 1;
    for (int i = 1; i <= 3; i++) {
        EQUAL(sumrdma_connect(new_client(NULL), first->address), SUMRDMA_REFUSED);
        EVENTUALLY(member->events[SUMRDMA_EVENT_REFUSED] == i);
    }
    member->refusing = 0;
    adds(connected(first->address, NULL));
}

/* To the others, a member that nobody polls is like one in a handler that does not return. */
TEST(a_stuck_member_delays_only_its_own_clients)
{
    struct service *first = new_service(OPTIONS(.clients = 4)), *member = share(first, OPTIONS(.clients = 8));
    resume(first);
    for (int i = 0; i < 4; i++)
        adds(connected(first->address, NULL));

    /* Only it has room now, so a newcomer waits for it. */
    sumrdma_client *patient = new_client(OPTIONS(.timeout_ms = FOREVER));
    OK(sumrdma_submit_connect(patient, first->address, 0));
    stays_quiet(patient, 1000);
    resume(member);
    completes(patient, 0, SUMRDMA_OK);
    for (int i = 0; i < 7; i++)
        adds(connected(first->address, NULL));
    EQUAL(connects_of(member), 8);
    EQUAL(sumrdma_connect(new_client(NULL), first->address), SUMRDMA_SERVER_FULL);
}

TEST(twelve_stuck_members_delay_one_newcomer_once)
{
    struct service *first = new_service(OPTIONS(.clients = 63, .frames = 1));
    for (int i = 0; i < 12; i++)
        share(first, OPTIONS(.frames = 1));
    resume(first);
    /* A quarter of a second for each of them would be over either timeout. */
    adds(connected(first->address, OPTIONS(.timeout_ms = 2500)));
    for (int i = 0; i < 4; i++)
        adds(connected(first->address, OPTIONS(.timeout_ms = 2500)));
    EQUAL(connects_of(first), 5);
}

TEST(a_stuck_member_is_passed_over_until_it_runs_again)
{
    struct service *first = new_service(OPTIONS(.clients = 1)), *stuck = share(first, OPTIONS(.clients = 8));
    struct service *running = share(first, OPTIONS(.clients = 4));
    resume(first), resume(running);
    connected(first->address, NULL);
    /* The first gets one poll, and so one try at placing the next newcomer. */
    sumrdma_client *newcomer = new_client(NULL);
    sumrdma_completion done;
    int before = connects_of(running);
    usleep(200000);
    suspend(first), suspend(running);
    OK(sumrdma_submit_connect(newcomer, first->address, 0));
    stays_quiet(newcomer, 500);
    OK(sumrdma_server_poll(first->server));
    resume(running);
    EVENTUALLY(polled(newcomer, &done, 1));
    OK(done.result);
    EQUAL(connects_of(running), before + 1);

    OK(sumrdma_server_poll(stuck->server));
    resume(stuck), resume(first);
    usleep(200000);
    adds(connected(first->address, NULL));
    EQUAL(connects_of(stuck), 1);
}

enum { SLEEP = 200 };

static int sleep_or_keep(void *userdata, sumrdma_request *request)
{
    struct service *service = userdata;
    if (request->method == KEEP) {
        OK(sumrdma_keep(service->server, request));
        service->tickets[0] = request->ticket;
        service->kept++;
        return SUMRDMA_LATER;
    }
    service->calls++;
    usleep(1000 * *(const int *)request->data);
    return SUMRDMA_OK;
}

/* Returns once the server of `client` is in a handler that takes so long. */
static void occupy(struct service *service, sumrdma_client *client, int milliseconds)
{
    int calls = service->calls;
    CHECK(!sumrdma_submit(client, SLEEP, &milliseconds, sizeof milliseconds, 0, 0) && !sumrdma_flush(client));
    EVENTUALLY(service->calls > calls);
}

/* Fills a port. The member has all the clients that it gives. */
static struct service *fill_port(sumrdma_client **clients, int count)
{
    const sumrdma_options *patient = OPTIONS(.frames = 1, .timeout_ms = FOREVER);
    struct service *first = start_service(OPTIONS(.clients = 1));
    connected(first->address, NULL);
    suspend(first);
    struct service *member = share(first, OPTIONS(.clients = count, .frames = 1));
    OK(sumrdma_on_call(member->server, sleep_or_keep, member));
    resume(first), resume(member);
    for (int i = 0; i < count; i++)
        clients[i] = connected(first->address, patient);
    EQUAL(sumrdma_connect(new_client(NULL), first->address), SUMRDMA_SERVER_FULL);
    return member;
}

TEST(a_client_of_a_full_port_gets_its_slot_back_from_a_member_in_a_handler)
{
    sumrdma_client *clients[2];
    struct service *member = fill_port(clients, 2);
    const int milliseconds[] = {50, 50, 50, 50, 1000};
    for (size_t i = 0; i < LENGTH(milliseconds); i++) {
        occupy(member, clients[0], milliseconds[i]);
        OK(sumrdma_client_close(clients[1]));
        adds(clients[1] = connected(member->address, NULL));
        completes(clients[0], 0, SUMRDMA_OK);
    }
}

TEST(all_clients_of_a_stopped_member_get_their_slots_back_and_no_more)
{
    sumrdma_client *clients[41];
    struct service *member = fill_port(clients, 40);
    suspend(member);
    for (int i = 0; i < 40; i++)
        OK(sumrdma_client_close(clients[i]));
    for (int i = 0; i <= 40; i++) {
        clients[i] = new_client(OPTIONS(.frames = 1, .timeout_ms = FOREVER));
        OK(sumrdma_submit_connect(clients[i], member->address, 0));
        stays_quiet(clients[i], 20);
    }
    resume(member);
    int ended = 0, refused = 0;
    for (int i = 0; ended <= 40; i = (i + 1) % 41) {
        sumrdma_completion done;
        if (!polled(clients[i], &done, 1))
            continue;
        CHECK(done.result == SUMRDMA_OK || done.result == SUMRDMA_SERVER_FULL);
        ended++, refused += done.result != SUMRDMA_OK;
    }
    EQUAL(refused, 1);
}

TEST(a_slot_that_a_worker_frees_during_a_handler_is_found)
{
    sumrdma_client *clients[2];
    struct service *member = fill_port(clients, 2);
    CHECK(!sumrdma_submit(clients[1], KEEP, NULL, 0, 0, 0) && !sumrdma_flush(clients[1]));
    EVENTUALLY(member->kept);
    OK(sumrdma_client_close(clients[1]));
    dropped(member, 1, SUMRDMA_DISCONNECTED, "closed");
    occupy(member, clients[0], 500);
    EQUAL(sumrdma_finish(member->server, member->tickets[0], SUMRDMA_OK, 0), SUMRDMA_GONE);
    adds(connected(member->address, NULL));
}

TEST(a_newcomer_that_waits_for_a_member_goes_to_the_first_when_that_has_room)
{
    struct service *first = new_service(OPTIONS(.clients = 1));
    share(first, OPTIONS(.clients = 1));
    resume(first);
    sumrdma_client *leaver = connected(first->address, NULL), *newcomer = new_client(OPTIONS(.timeout_ms = FOREVER));
    OK(sumrdma_submit_connect(newcomer, first->address, 0));
    stays_quiet(newcomer, 600);
    OK(sumrdma_client_close(leaver));
    completes(newcomer, 0, SUMRDMA_OK);
}

static void times_out_and_blames_the_server(const char *address, int milliseconds)
{
    sumrdma_client *client = new_client(OPTIONS(.timeout_ms = milliseconds));
    EQUAL(sumrdma_connect(client, address), SUMRDMA_TIMEOUT);
    SAYS(sumrdma_client_error(client), "slow handler");
    SAYS_NOT(sumrdma_client_error(client), "4791");
    SAYS_NOT(sumrdma_client_error(client), "MTU");
}

TEST(a_connect_that_times_out_behind_a_handler_says_so)
{
    for (int shares = 0; shares < 2; shares++) {
        struct service *first = new_service(NULL);
        if (shares)
            resume(share(first, NULL));
        OK(sumrdma_on_call(first->server, sleep_or_keep, first));
        resume(first);
        occupy(first, connected(first->address, OPTIONS(.timeout_ms = FOREVER)), 3000);
        times_out_and_blames_the_server(first->address, 800);
        times_out_and_blames_the_server(first->address, 240);
        adds(connected(first->address, OPTIONS(.timeout_ms = FOREVER)));
    }
}

TEST(members_share_the_port_again_when_the_first_listens_on_it_again)
{
    struct service *first = new_service(OPTIONS(.clients = 1)), *member = share(first, OPTIONS(.clients = 3));
    resume(first), resume(member);
    sumrdma_client *stayer = connected(first->address, NULL);
    drain(first, FOREVER);
    await_end(first);
    EQUAL(sumrdma_connect(new_client(NULL), first->address), SUMRDMA_NOT_LISTENING);
    OK(sumrdma_listen(first->server, first->address));
    resume(first);
    adds(connected(first->address, NULL));
    EQUAL(connects_of(member), 2);

    /* Another port is another service. */
    drain(first, FOREVER);
    await_end(first);
    OK(sumrdma_listen(new_server(NULL), first->address));
    OK(sumrdma_listen(first->server, at_port(0)));
    resume(first);
    connected(sumrdma_server_address(first->server), NULL);
    EQUAL(sumrdma_connect(new_client(NULL), sumrdma_server_address(first->server)), SUMRDMA_SERVER_FULL);
    adds(stayer);
}

TEST(members_listen_or_share_again_when_the_first_has_gone_and_keep_their_clients)
{
    for (int drains = 0; drains < 2; drains++) {
        struct service *three[3];
        sumrdma_client *clients[3];
        start_three(three, NULL);
        for (int i = 0; i < 3; i++)
            clients[i] = connected(three[0]->address, NULL);
        /* One member serves through the end of the first, and the other has not looked since. */
        suspend(three[2]);
        if (drains) {
            drain(three[0], FOREVER);
            await_end(three[0]);
        } else {
            suspend(three[0]);
            OK(sumrdma_server_close(three[0]->server));
        }
        adds(clients[1]);
        EVENTUALLY(three[1]->events[SUMRDMA_EVENT_PORT_CLOSED] == 1);
        SAYS(three[1]->last_reason, "has closed the shared port");
        suspend(three[1]);
        OK(sumrdma_listen(three[1]->server, three[0]->address));
        OK(sumrdma_listen_shared(three[2]->server, three[1]->server));
        EQUAL(sumrdma_listen_shared(three[2]->server, three[1]->server), SUMRDMA_WRONG_STATE);
        resume(three[1]), resume(three[2]);
        for (int i = 1; i < 3; i++) {
            adds(clients[i]);
            adds(connected(three[0]->address, NULL));
            EQUAL(connects_of(three[i]), 2);
        }
    }
}

/* The client is another process, whose credentials stay. */
TEST(a_pending_connect_outlives_a_setuid)
{
    int status, go[2];
    char address[80];
    CHECK(!pipe(go));
    pid_t child = fork();
    if (!child) {
        CHECK(read(go[0], address, sizeof address) > 0);
        adds(connected(address, OPTIONS(.timeout_ms = 20000)));
        _exit(0);
    }
    struct service *first = new_service(OPTIONS(.clients = 1)), *member = share(first, OPTIONS(.clients = 2));
    int descriptors = open_descriptors();
    CHECK(write(go[1], first->address, sizeof first->address) > 0);
    EVENTUALLY(!sumrdma_server_poll(first->server) && open_descriptors() > descriptors);
    become_nobody();
    resume(member);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    EQUAL(member->sums, 1);
}

/* It is weak for arm64, whose tests are linked without this sanitizer and leave out the next one. */
__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

/* librdmacm keeps an id that the kernel would not destroy, where the leak checker does not count it. */
TEST(a_close_after_a_change_of_credentials_frees_the_listener)
{
    size_t before = 0;
    static char memory[SUMRDMA_SERVER_BYTES];
    for (int round = 0; round < 12; round++) {
        sumrdma_server *server = sumrdma_server_init(memory, sizeof memory, NULL);
        if (round == 2)
            before = __sanitizer_get_current_allocated_bytes();
        OK(sumrdma_listen(server, at_port(0)));
        CHECK(!setuid(getuid()));
        OK(sumrdma_server_close(server));
    }
    EQUAL(__sanitizer_get_current_allocated_bytes(), before);
}

/* Keeps one request, and finishes that when the next comes. */
static int keep_until_the_next(void *server, sumrdma_request *request)
{
    static sumrdma_ticket ticket;
    if (request->method != KEEP) {
        EQUAL(sumrdma_finish(server, ticket, SUMRDMA_OK, 0), SUMRDMA_GONE);
        return SUMRDMA_OK;
    }
    OK(sumrdma_keep(server, request));
    ticket = request->ticket;
    return SUMRDMA_LATER;
}

/* A member that offered the slot twice would be dealt a newcomer for whom it has no room. */
TEST(a_slot_that_comes_free_while_a_newcomer_is_placed_counts_once)
{
    struct service *first = new_service(OPTIONS(.clients = 1)), *member = share(first, OPTIONS(.clients = 3));
    const sumrdma_options *patient = OPTIONS(.timeout_ms = FOREVER);
    OK(sumrdma_on_call(member->server, keep_until_the_next, member->server));
    resume(first), resume(member);
    sumrdma_client *leaver = connected(first->address, NULL), *stayer = connected(first->address, patient);
    adds(connected(first->address, NULL));
    OK(sumrdma_submit(leaver, KEEP, NULL, 0, 0, 0));
    adds(leaver);
    OK(sumrdma_client_close(leaver));
    dropped(member, 1, SUMRDMA_DISCONNECTED, "closed");

    /* The member finds both in one turn: the request that frees the leaver's slot, and the newcomer. */
    suspend(member);
    sumrdma_client *newcomer = new_client(patient);
    CHECK(!sumrdma_submit(stayer, KEEP + 1, NULL, 0, 0, 0) && !sumrdma_flush(stayer));
    OK(sumrdma_submit_connect(newcomer, first->address, 0));
    stays_quiet(newcomer, 200);
    resume(member);
    completes(stayer, 0, SUMRDMA_OK);
    completes(newcomer, 0, SUMRDMA_OK);

    adds(connected(first->address, NULL));
    EQUAL(sumrdma_connect(new_client(NULL), first->address), SUMRDMA_SERVER_FULL);
    EQUAL(member->events[SUMRDMA_EVENT_REFUSED], 0);
}

TEST(the_port_goes_with_the_first_and_the_others_keep_their_clients)
{
    struct service *three[3];
    sumrdma_client *clients[3];
    start_three(three, NULL);
    for (int i = 0; i < 3; i++)
        clients[i] = connected(three[0]->address, NULL);
    drain(three[1], FOREVER);
    await_end(three[1]);
    for (int i = 0; i < 4; i++)
        adds(connected(three[0]->address, NULL));
    EQUAL(connects_of(three[1]), 1);

    suspend(three[0]);
    OK(sumrdma_listen_shared(three[1]->server, three[0]->server));
    resume(three[0]), resume(three[1]);
    adds(connected(three[0]->address, NULL));
    EQUAL(connects_of(three[1]), 2);

    suspend(three[0]);
    OK(sumrdma_server_close(three[0]->server));
    EQUAL(sumrdma_connect(new_client(NULL), three[0]->address), SUMRDMA_NOT_LISTENING);
    adds(clients[2]);
    suspend(three[2]);
    CHECK(!strcmp(sumrdma_server_address(three[2]->server), three[0]->address));
    OK(sumrdma_listen(new_server(NULL), three[0]->address));
}

static void poll_those_that_are_readable(sumrdma_server *first, sumrdma_server *second)
{
    struct pollfd both[] = {{sumrdma_server_fd(first), POLLIN, 0}, {sumrdma_server_fd(second), POLLIN, 0}};
    CHECK(poll(both, 2, 1) >= 0);
    CHECK(!both[0].revents || !sumrdma_server_poll(first));
    CHECK(!both[1].revents || !sumrdma_server_poll(second));
}

static char range[4096];

static int pull_and_finish(void *server, sumrdma_request *request)
{
    OK(sumrdma_keep(server, request));
    OK(sumrdma_pull(server, request->ticket, 0, range, request->loan_size, 0));
    return SUMRDMA_OK;
}

static void check_pull(void *pulls, sumrdma_ticket ticket, uint64_t tag, int result)
{
    (void)ticket, (void)tag;
    CHECK(!result && is_filled(range, sizeof range, 7));
    memset(range, 0, sizeof range);
    ++*(int *)pulls;
}

TEST(event_loops_on_a_wildcard_share_clients_that_lend)
{
    static char loan[4096];
    sumrdma_server *servers[] = {new_server(NULL), new_server(NULL)};
    int pulls[2] = {0};
    for (int i = 0; i < 2; i++) {
        OK(sumrdma_server_register(servers[i], range, sizeof range, SUMRDMA_WRITABLE));
        OK(sumrdma_on_call(servers[i], pull_and_finish, servers[i]));
        OK(sumrdma_on_moved(servers[i], check_pull, &pulls[i]));
    }
    OK(sumrdma_listen(servers[0], ":0"));
    OK(sumrdma_listen_shared(servers[1], servers[0]));
    for (int i = 0; i < 4; i++) {
        sumrdma_completion done;
        sumrdma_client *client = new_client(NULL);
        OK(sumrdma_client_register(client, fill(loan, sizeof loan, 7), sizeof loan, SUMRDMA_READABLE));
        OK(sumrdma_submit_connect(client, at_port(atoi(strrchr(sumrdma_server_address(servers[1]), ':') + 1)), 0));
        EVENTUALLY((poll_those_that_are_readable(servers[0], servers[1]), polled(client, &done, 1)));
        OK(sumrdma_submit_lending(client, 1, NULL, 0, loan, sizeof loan, 0, 0));
        EVENTUALLY((poll_those_that_are_readable(servers[0], servers[1]), polled(client, &done, 1)));
        OK(done.result);
    }
    CHECK(pulls[0] == 2 && pulls[1] == 2);
    OK(sumrdma_server_close(servers[0]));
    EVENTUALLY(!sumrdma_server_poll(servers[1]) && !is_readable(sumrdma_server_fd(servers[1]), 0));
}

static void is_refused(sumrdma_server *server, sumrdma_server *first, int result, const char *cause)
{
    EQUAL(sumrdma_listen_shared(server, first), result);
    SAYS(sumrdma_server_error(server), cause);
}

TEST(misuse_is_named)
{
    const sumrdma_options *small = OPTIONS(.clients = 1, .frames = 1);
    sumrdma_server *first = new_server(small), *member = new_server(small), *other = new_server(small);
    is_refused(member, first, SUMRDMA_WRONG_STATE, "the first server is not listening");
    OK(sumrdma_listen(first, at_port(0)));
    is_refused(first, first, SUMRDMA_BAD_ARGUMENT, "its own port");
    is_refused(member, NULL, SUMRDMA_BAD_ARGUMENT, "NULL");
    EQUAL(sumrdma_listen_shared(NULL, first), SUMRDMA_BAD_ARGUMENT);
    OK(sumrdma_listen_shared(member, first));
    is_refused(member, first, SUMRDMA_WRONG_STATE, "already listening");
    is_refused(first, member, SUMRDMA_WRONG_STATE, "already listening");
    is_refused(other, member, SUMRDMA_WRONG_STATE, "only shares that port");
    for (int servers = 2; servers < 64; servers++)
        OK(sumrdma_listen_shared(new_server(small), first));
    is_refused(other, first, SUMRDMA_BAD_ARGUMENT, "64 servers share this port already");
    OK(sumrdma_server_close(member));
    OK(sumrdma_listen_shared(other, first));
}

TEST(a_region_that_follows_a_refused_65th_server_is_registered)
{
    static char earlier[4096], loan[4096];
    const sumrdma_options *small = OPTIONS(.clients = 1, .frames = 1);
    sumrdma_server *first = new_server(small), *late = new_server(small);
    int pulls = 0;
    OK(sumrdma_listen(first, at_port(0)));
    for (int servers = 1; servers < 64; servers++)
        OK(sumrdma_listen_shared(new_server(small), first));
    OK(sumrdma_server_register(late, earlier, sizeof earlier, SUMRDMA_WRITABLE));
    is_refused(late, first, SUMRDMA_BAD_ARGUMENT, "64 servers share this port already");
    OK(sumrdma_server_register(late, range, sizeof range, SUMRDMA_WRITABLE));
    OK(sumrdma_on_call(late, pull_and_finish, late));
    OK(sumrdma_on_moved(late, check_pull, &pulls));
    OK(sumrdma_listen(late, at_port(0)));

    sumrdma_completion done;
    sumrdma_client *client = new_client(NULL);
    OK(sumrdma_client_register(client, fill(loan, sizeof loan, 7), sizeof loan, SUMRDMA_READABLE));
    OK(sumrdma_submit_connect(client, sumrdma_server_address(late), 0));
    EVENTUALLY(!sumrdma_server_poll(late) && polled(client, &done, 1));
    OK(sumrdma_submit_lending(client, 1, NULL, 0, loan, sizeof loan, 0, 0));
    EVENTUALLY(!sumrdma_server_poll(late) && polled(client, &done, 1));
    OK(done.result);
    EQUAL(pulls, 1);
}

TEST(a_child_that_closes_the_servers_takes_nothing_from_its_parent)
{
    struct service *first = new_service(OPTIONS(.clients = 1)), *member = share(first, OPTIONS(.clients = 1));
    int status;
    pid_t child = fork();
    if (!child) {
        EQUAL(sumrdma_serve(member->server), SUMRDMA_WRONG_STATE);
        _exit(sumrdma_server_close(member->server) || sumrdma_server_close(first->server));
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    resume(first), resume(member);
    adds(connected(first->address, NULL));
    adds(connected(first->address, NULL));
}

/* A server that its own thread ends, and unmaps, once its turn has come. */
struct mortal {
    sumrdma_server *server;
    void *memory;
    size_t size;
    int drains;
    atomic_int must_end;
};

static void *live_and_end(void *argument)
{
    struct mortal *mortal = argument;
    while (!mortal->must_end) {
        is_readable(sumrdma_server_fd(mortal->server), 20);
        OK(sumrdma_server_poll(mortal->server));
    }
    CHECK(!mortal->drains || (!sumrdma_server_drain(mortal->server, FOREVER) && !sumrdma_serve(mortal->server)));
    OK(sumrdma_server_close(mortal->server));
    CHECK(!munmap(mortal->memory, mortal->size));
    return NULL;
}

static atomic_int connects_ended, are_servers_gone;

static void *keep_connecting(void *address)
{
    sumrdma_client *client = new_client(OPTIONS(.timeout_ms = FOREVER));
    while (!are_servers_gone) {
        uint32_t sum = 0;
        int result = sumrdma_connect(client, address);
        if (!result)
            result = sumrdma_add(client, 2, 3, &sum);
        if (result ? result == SUMRDMA_SERVER_FULL || result == SUMRDMA_SYSTEM : sum != 5)
            FAIL("%s", sumrdma_client_error(client));
        OK(sumrdma_submit_disconnect(client, 0));
        completes(client, 0, SUMRDMA_OK);
        connects_ended++;
    }
    OK(sumrdma_client_close(client));
    return NULL;
}

static void end_in_this_order(const char *order, int drains)
{
    struct mortal three[3];
    pthread_t servers[3], clients[3];
    char address[80];
    const sumrdma_options *options = OPTIONS(.clients = 16);
    for (int i = 0; i < 3; i++) {
        size_t size = sumrdma_server_bytes(options);
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        three[i] = (struct mortal){sumrdma_server_init(memory, size, options), memory, size, drains >> i & 1, 0};
        OK(i ? sumrdma_listen_shared(three[i].server, three[0].server) : sumrdma_listen(three[0].server, at_port(0)));
    }
    strcpy(address, sumrdma_server_address(three[0].server));
    are_servers_gone = 0;
    for (int i = 0; i < 3; i++) {
        servers[i] = spawn(live_and_end, &three[i]);
        clients[i] = spawn(keep_connecting, address);
    }
    for (; *order; order++) {
        int enough = connects_ended + 4;
        EVENTUALLY(connects_ended >= enough);
        three[*order - '0'].must_end = 1;
        pthread_join(servers[*order - '0'], NULL);
    }
    are_servers_gone = 1;
    for (int i = 0; i < 3; i++)
        pthread_join(clients[i], NULL);
}

static void end_in_every_order(int rounds)
{
    const char *orders[] = {"012", "021", "102", "120", "201", "210"};
    end_in_this_order(orders[0], 7);
    int descriptors = open_descriptors();
    for (int round = 0; round < rounds; round++)
        end_in_this_order(orders[round % 6], round * 3 + round / 6);
    EQUAL(open_descriptors(), descriptors);
}

TEST(any_server_may_end_first_while_clients_connect) { end_in_every_order(6); }
TEST(long_every_order_of_drains_and_closes) { end_in_every_order(48); }
