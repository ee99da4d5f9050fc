/* Several servers behind one port. */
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
