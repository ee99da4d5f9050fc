/* Pools. These need root, and the devices of tests/lending/run. */
#include "hosts.h"
#include "lending.h"
#include <stddef.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* The buffers of a test's connections come to much less than a region. */
enum { REGION = 4 * MIB, PAGE = 4 * KIB };

#define FAILS(pool, call, result, words) \
    do { \
        EQUAL(call, result); \
        SAYS(sumrdma_pool_error(pool), words); \
    } while (0)

static void is_refused(const void *object, int number, const char *words)
{
    EQUAL(errno, number);
    CHECK(!object);
    SAYS(sumrdma_pool_error(NULL), words);
}

static void disconnect(void)
{
    OK(sumrdma_submit_disconnect(rig.client, 0));
    OK(next_result());
}

TEST(a_pool_is_pinned_by_its_add_and_only_once)
{
    make_regions(REGION), make_pools(1);
    OK(sumrdma_pool_add(rig.servers_pool, rig.range, REGION, BOTH_WAYS));
    OK(sumrdma_pool_add(rig.clients_pool, rig.loan, REGION, BOTH_WAYS));
    EQUAL(pinned_bytes() / REGION, 2);
    for (int servers = 0; servers < 3; servers++) {
        make_server(OPTIONS(.pool = rig.servers_pool)), start_listening();
        for (int clients = 0; clients < 2; clients++) {
            rig.client = new_client(OPTIONS(.pool = rig.clients_pool));
            connect_client(), disconnect();
            EQUAL(pinned_bytes() / REGION, 2);
            connect_client(), moves_both_ways(2 * PAGE);
            EQUAL(pinned_bytes() / REGION, 2);
        }
    }
    OK(sumrdma_pool_remove(rig.clients_pool, rig.loan));
    EQUAL(pinned_bytes() / REGION, 1);
    OK(sumrdma_pool_remove(rig.servers_pool, rig.range));
    EQUAL(pinned_bytes() / REGION, 0);
    /* This fails on pages that are still under mlock. */
    CHECK(!madvise(rig.loan, REGION, MADV_DONTNEED));
    echoes();
}

TEST(a_connection_outlives_the_regions_of_its_pools)
{
    make_pools(1), connect_pools();
    for (int round = 0; round < 3; round++) {
        make_regions(3 * PAGE);
        EQUAL(lend(PULL, rig.loan, 1), SUMRDMA_OUTSIDE_REGIONS);
        OK(sumrdma_pool_add(rig.clients_pool, rig.loan, rig.size, BOTH_WAYS));
        OK(lend(PULL, rig.loan, 1));
        EQUAL(next_result(), SUMRDMA_HANDLER_ERROR + SUMRDMA_OUTSIDE_REGIONS);
        OK(sumrdma_pool_add(rig.servers_pool, rig.range, rig.size, BOTH_WAYS));
        moves_both_ways(rig.size);
        OK(sumrdma_pool_remove(rig.clients_pool, rig.loan));
        OK(sumrdma_pool_remove(rig.servers_pool, rig.range));
        EQUAL(lend(PULL, rig.loan, 1), SUMRDMA_OUTSIDE_REGIONS);
    }
}

/* Each page is a region or not, by chance, and its neighbours touch it. */
TEST(a_loan_finds_its_own_region_among_many_that_come_and_go)
{
    enum { PAGES = 200 };
    int is_added[PAGES] = {0};
    make_regions(PAGES * PAGE), make_pools(PAGES), connect_pools();
    OK(sumrdma_pool_add(rig.servers_pool, rig.range, PAGE, BOTH_WAYS));
    scramble(rig.loan, rig.size, 1);
    for (int turn = 0; turn < 3 * PAGES; turn++) {
        size_t changed = random() % PAGES, lent = random() % PAGES;
        uint8_t *page = rig.loan + changed * PAGE, *loan = rig.loan + lent * PAGE + PAGE - 16;
        OK(is_added[changed] ? sumrdma_pool_remove(rig.clients_pool, page)
                             : sumrdma_pool_add(rig.clients_pool, page, PAGE, SUMRDMA_READABLE));
        is_added[changed] ^= 1;
        EQUAL(lend(PULL, loan, 17), SUMRDMA_OUTSIDE_REGIONS);
        EQUAL(lend(PULL, loan, 16), is_added[lent] ? SUMRDMA_OK : SUMRDMA_OUTSIDE_REGIONS);
        CHECK(!is_added[lent] || (!next_result() && !memcmp(rig.range, loan, 16)));
    }
}

static void stays(sumrdma_pool *pool, void *region)
{
    FAILS(pool, sumrdma_pool_remove(pool, region), SUMRDMA_MOVING, "a loan or a transfer has");
}

/* Shows that nothing holds it, and puts it back. */
static void is_free(sumrdma_pool *pool, void *region, size_t size)
{
    OK(sumrdma_pool_remove(pool, region));
    OK(sumrdma_pool_add(pool, region, size, BOTH_WAYS));
}

TEST(a_loan_holds_its_region_until_it_ends_in_any_way)
{
    enum { FINISHED, CANCELLED, DROPPED, CLOSED, ENDS };
    set_up_pools(PAGE);
    for (int end = 0; end < ENDS; end++) {
        sumrdma_ticket ticket = hold(rig.loan + 100, 1);
        stays(rig.clients_pool, rig.loan);
        if (end == FINISHED) {
            finish(ticket);
        } else if (end == CANCELLED) {
            OK(sumrdma_cancel(rig.client, HOLD));
            UNTIL(sumrdma_wanted(rig.server, ticket) == SUMRDMA_GONE);
            stays(rig.clients_pool, rig.loan);
            EQUAL(sumrdma_finish(rig.server, ticket, SUMRDMA_OK, 0), SUMRDMA_GONE);
            EQUAL(next_result(), SUMRDMA_CANCELLED);
        } else if (end == DROPPED) {
            OK(sumrdma_disconnect(rig.server, ticket.connection));
            EQUAL(next_result(), SUMRDMA_DISCONNECTED);
            connect_client();
        } else {
            OK(sumrdma_client_close(rig.client));
        }
        is_free(rig.clients_pool, rig.loan, PAGE);
        sumrdma_finish(rig.server, ticket, SUMRDMA_OK, 0);
    }
}

TEST(a_loan_that_finds_no_frame_holds_nothing)
{
    set_up_pools(PAGE);
    while (!sumrdma_submit(rig.client, HOLD, NULL, 0, 4096, 0))
        continue;
    EQUAL(lend(HOLD, rig.loan, 1), SUMRDMA_AGAIN);
    is_free(rig.clients_pool, rig.loan, PAGE);
}

TEST(a_transfer_holds_each_of_its_regions_until_it_is_reported_and_a_refused_one_none)
{
    set_up_pools(PAGE);
    uint8_t *second = new_pages(PAGE), *unused = new_pages(PAGE);
    OK(sumrdma_pool_add(rig.servers_pool, second, PAGE, BOTH_WAYS));
    OK(sumrdma_pool_add(rig.servers_pool, unused, PAGE, SUMRDMA_READABLE));
    sumrdma_segment segments[] = {{0, rig.range, 8}, {8, rig.range + 8, 8}, {16, second, 8}, {24, rig.range + 16, 8},
                                  {32, unused, 8}};
    scramble(rig.loan, PAGE, 1);
    sumrdma_ticket ticket = hold(rig.loan, PAGE);
    EQUAL(sumrdma_pullv(rig.server, ticket, segments, 5, 0), SUMRDMA_NO_ACCESS);
    is_free(rig.servers_pool, unused, PAGE);
    OK(sumrdma_pullv(rig.server, ticket, segments, 4, 0));
    EQUAL(sumrdma_pull(rig.server, ticket, 0, unused, 8, 0), SUMRDMA_MOVING);
    stays(rig.servers_pool, rig.range), stays(rig.servers_pool, second), is_free(rig.servers_pool, unused, PAGE);
    OK(next_report());
    CHECK(!memcmp(second, rig.loan + 16, 8) && !memcmp(rig.range + 16, rig.loan + 24, 8));
    is_free(rig.servers_pool, rig.range, PAGE), is_free(rig.servers_pool, second, PAGE);

    OK(sumrdma_pushv(rig.server, ticket, segments, 5, 0));
    stays(rig.servers_pool, unused);
    OK(sumrdma_server_close(rig.server));
    is_free(rig.servers_pool, rig.range, PAGE), is_free(rig.servers_pool, unused, PAGE);
}

TEST(bad_input_fails_one_call_and_changes_nothing)
{
    make_regions(4 * PAGE), make_pools(2), connect_pools();
    sumrdma_pool *pool = rig.clients_pool;
    OK(sumrdma_pool_add(rig.servers_pool, rig.range, PAGE, BOTH_WAYS));
    OK(sumrdma_pool_add(pool, rig.loan, PAGE, BOTH_WAYS));
    long pinned = pinned_bytes();
    FAILS(pool, sumrdma_pool_add(pool, rig.loan + PAGE - 1, 2, BOTH_WAYS), SUMRDMA_BAD_ARGUMENT, "overlaps");
    FAILS(pool, sumrdma_pool_add(pool, rig.loan - 1, 2, BOTH_WAYS), SUMRDMA_BAD_ARGUMENT, "overlaps");
    FAILS(pool, sumrdma_pool_add(pool, rig.loan + PAGE, 0, BOTH_WAYS), SUMRDMA_BAD_ARGUMENT, "empty");
    FAILS(pool, sumrdma_pool_add(pool, (void *)-8, 16, BOTH_WAYS), SUMRDMA_BAD_ARGUMENT, "absurd");
    FAILS(pool, sumrdma_pool_add(pool, NULL, 1, BOTH_WAYS), SUMRDMA_BAD_ARGUMENT, "NULL");
    FAILS(pool, sumrdma_pool_add(pool, rig.loan + PAGE, 1, 4), SUMRDMA_BAD_ARGUMENT, "access");
    CHECK(!munmap(rig.loan + 3 * PAGE, PAGE));
    FAILS(pool, sumrdma_pool_add(pool, rig.loan + 2 * PAGE, 2 * PAGE, BOTH_WAYS), SUMRDMA_SYSTEM, "not mapped");
    FAILS(pool, sumrdma_pool_remove(pool, rig.loan + 1), SUMRDMA_OUTSIDE_REGIONS, "starts there");
    FAILS(pool, sumrdma_pool_remove(pool, NULL), SUMRDMA_OUTSIDE_REGIONS, "starts there");
    FAILS(pool, sumrdma_pool_remove(pool, (void *)-1), SUMRDMA_OUTSIDE_REGIONS, "starts there");
    FAILS(pool, sumrdma_pool_close(pool), SUMRDMA_WRONG_STATE, "still has the pool");
    EQUAL(pinned_bytes(), pinned);
    OK(sumrdma_pool_add(pool, rig.loan + PAGE, PAGE, BOTH_WAYS));
    FAILS(pool, sumrdma_pool_add(pool, rig.loan + 2 * PAGE, 1, BOTH_WAYS), SUMRDMA_BAD_ARGUMENT, "the pool is full");
    moves_both_ways(PAGE);

    disconnect();
    EQUAL(sumrdma_client_register(rig.client, rig.loan + 2 * PAGE, 1, BOTH_WAYS), SUMRDMA_WRONG_STATE);
    SAYS(sumrdma_client_error(rig.client), "has a pool");
    EQUAL(sumrdma_pool_add((sumrdma_pool *)rig.client, rig.loan, 1, BOTH_WAYS), SUMRDMA_WRONG_STATE);
    EQUAL(sumrdma_pool_close(NULL), SUMRDMA_BAD_ARGUMENT);
}

TEST(a_closed_pool_leaves_nothing_behind)
{
    static char memory[SUMRDMA_CLIENT_BYTES];
    make_regions(REGION), make_pools(1);
    int descriptors = open_descriptors();
    sumrdma_pool *pool = new_pool(1, host, SUMRDMA_FOR_CLIENTS);
    OK(sumrdma_pool_add(pool, rig.loan, REGION, BOTH_WAYS));
    OK(sumrdma_client_close(sumrdma_client_init(memory, sizeof memory, OPTIONS(.pool = pool))));
    OK(sumrdma_pool_close(pool));
    EQUAL(pinned_bytes(), 0);
    EQUAL(open_descriptors(), descriptors);
    CHECK(!madvise(rig.loan, REGION, MADV_DONTNEED));
    EQUAL(sumrdma_pool_add(pool, rig.loan, 1, BOTH_WAYS), SUMRDMA_WRONG_STATE);
    is_refused(sumrdma_client_init(memory, sizeof memory, OPTIONS(.pool = pool)), EINVAL, "pool: the object is closed");
}

TEST(a_bad_init_says_why)
{
    static char memory[SUMRDMA_SERVER_BYTES];
    size_t bytes = sumrdma_pool_bytes(1);
    CHECK(bytes && !sumrdma_pool_bytes(0) && !sumrdma_pool_bytes(SIZE_MAX));
    CHECK(sumrdma_pool_bytes(16384) && !sumrdma_pool_bytes(16385));
    is_refused(sumrdma_pool_init(memory, bytes - 1, host, SUMRDMA_FOR_CLIENTS), ENOMEM, "give it");
    is_refused(sumrdma_pool_init(NULL, bytes, host, SUMRDMA_FOR_CLIENTS), ENOMEM, "NULL");
    is_refused(sumrdma_pool_init(memory, bytes, host, 0), EINVAL, "the role is wrong");
    void *shared = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    is_refused(sumrdma_pool_init(shared, bytes, host, SUMRDMA_FOR_CLIENTS), EINVAL, "shared mapping");
    is_refused(sumrdma_pool_init(memory, bytes, "a b", SUMRDMA_FOR_CLIENTS), EINVAL, "address: ");
    is_refused(sumrdma_pool_init(memory, bytes, NULL, SUMRDMA_FOR_CLIENTS), EINVAL, "several RDMA devices");
    is_refused(sumrdma_pool_init(memory, bytes, "127.0.0.1", SUMRDMA_FOR_CLIENTS), ENODEV, "no RDMA device serves");
    is_refused(sumrdma_pool_init(memory, bytes, "203.0.113.9", SUMRDMA_FOR_CLIENTS), ENODEV, "no RDMA device serves");
    make_pools(1);
    is_refused(sumrdma_client_init(memory, sizeof memory, OPTIONS(.pool = rig.servers_pool)), EINVAL, "wrong role");
    is_refused(sumrdma_server_init(memory, sizeof memory, OPTIONS(.pool = rig.clients_pool)), EINVAL, "wrong role");
}

TEST(options_from_before_pools_have_none)
{
    for (size_t size = offsetof(sumrdma_options, pool); size < sizeof(sumrdma_options); size += 4) {
        sumrdma_client *client = new_client(&(sumrdma_options){.size = size, .pool = (sumrdma_pool *)-8});
        OK(sumrdma_client_register(client, &size, 1, SUMRDMA_READABLE));
    }
}

TEST(a_client_connects_from_its_pools_device_and_from_no_other)
{
    make_regions(PAGE), set_up_server(NULL);
    sumrdma_pool *pool = new_pool(1, getenv("SOURCE"), SUMRDMA_FOR_CLIENTS);
    OK(sumrdma_pool_add(pool, rig.loan, PAGE, BOTH_WAYS));
    rig.client = new_client(OPTIONS(.pool = pool)), connect_client();
    moves_both_ways(PAGE);
    EQUAL(lend(PULL, rig.range, 1), SUMRDMA_OUTSIDE_REGIONS);
    SAYS(sumrdma_client_error(rig.client), "on rxe_near");

    sumrdma_client *elsewhere = new_client(OPTIONS(.pool = pool, .source = host));
    EQUAL(sumrdma_connect(elsewhere, rig.service->address), SUMRDMA_BAD_ADDRESS);
    SAYS(sumrdma_client_error(elsewhere), "another device than the pool");
}

TEST(a_servers_client_on_another_device_is_served_and_told_why_it_cannot_lend)
{
    make_regions(REGION), make_pools(1);
    OK(sumrdma_pool_add(rig.servers_pool, rig.range, REGION, BOTH_WAYS));
    const char *addresses[] = {getenv("SOURCE"), host};
    host = "";
    make_server(OPTIONS(.pool = rig.servers_pool)), start_listening();
    rig.size = PAGE;
    for (int is_pools = 0; is_pools < 2; is_pools++) {
        host = addresses[is_pools];
        strcpy(rig.service->address, at_port(port_of(rig.service->address)));
        set_up_client(NULL), echoes();
        if (is_pools) {
            moves_both_ways(PAGE);
        } else {
            EQUAL(lend(PULL, rig.loan, 1), SUMRDMA_CANNOT_LEND);
            SAYS(sumrdma_client_error(rig.client), "a pool on the device that this client reaches");
        }
    }
    EQUAL(pinned_bytes() / REGION, 1);
}

static void become_user(void)
{
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){MIB, 4 * REGION}));
    become_nobody();
}

TEST(a_limit_that_is_too_low_says_what_is_needed)
{
    become_user(), make_regions(REGION), make_pools(2);
    sumrdma_pool *pool = rig.servers_pool;
    OK(sumrdma_pool_add(pool, rig.loan, 512 * KIB, BOTH_WAYS));
    FAILS(pool, sumrdma_pool_add(pool, rig.range, REGION, BOTH_WAYS), SUMRDMA_LOCKED_MEMORY,
          "the limit is 1024 KiB and the need at least 4608 KiB");
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4608 * KIB, 4 * REGION}));
    OK(sumrdma_pool_add(pool, rig.range, REGION, BOTH_WAYS));
}

/* Objects that have not been used yet. */
static sumrdma_client *idle_client;
static sumrdma_server *idle_server;

static void make_idle_objects(void)
{
    make_regions(PAGE), make_pools(2);
    OK(sumrdma_pool_add(rig.clients_pool, rig.loan, PAGE, BOTH_WAYS));
    idle_client = new_client(OPTIONS(.pool = rig.clients_pool));
    idle_server = new_server(OPTIONS(.pool = rig.servers_pool));
}

static void every_use_says(int result, const char *words)
{
    static char memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_pool *pool = rig.clients_pool;
    for (int again = 0; again < 2; again++) {
        FAILS(pool, sumrdma_pool_add(pool, rig.range, PAGE, BOTH_WAYS), result, words);
        FAILS(pool, sumrdma_pool_remove(pool, rig.loan), result, words);
        CHECK(!sumrdma_client_init(memory, sizeof memory, OPTIONS(.pool = pool)));
        SAYS(sumrdma_client_error(NULL), words);
        EQUAL(sumrdma_connect(idle_client, at_port(20000)), result);
        SAYS(sumrdma_client_error(idle_client), words);
        EQUAL(sumrdma_listen(idle_server, at_port(0)), result);
        SAYS(sumrdma_server_error(idle_server), words);
    }
    OK(sumrdma_client_close(idle_client));
    OK(sumrdma_pool_close(pool));
}

TEST(a_pool_from_before_a_setuid_says_so_at_every_use)
{
    make_idle_objects(), become_user();
    every_use_says(SUMRDMA_SYSTEM, "older than a change of credentials");
    EQUAL(pinned_bytes(), 0);
    set_up_pools(PAGE), moves_both_ways(PAGE);
}

TEST(a_server_that_listens_on_a_pool_from_before_a_setuid_ends_and_says_so)
{
    make_pools(1), make_server(OPTIONS(.pool = rig.servers_pool)), start_listening(), become_user();
    EQUAL(sumrdma_serve(rig.server), SUMRDMA_SYSTEM);
    SAYS(sumrdma_server_error(rig.server), "the pool is older");
}

static void use_in_a_child(void) { every_use_says(SUMRDMA_WRONG_STATE, "a fork"); }

TEST(a_pool_from_before_a_fork_says_so_at_every_use_and_the_parent_keeps_it)
{
    make_idle_objects();
    CHECK(passes_in_child(use_in_a_child));
    OK(sumrdma_pool_add(rig.servers_pool, rig.range, PAGE, BOTH_WAYS));
    connect_pools(), moves_both_ways(PAGE);
}

static void lose_the_device(void)
{
    host = "198.51.100.2";
    make_idle_objects(), connect_pools();
    hold(rig.loan, 1);
    /* The command returns only once this process has exited. */
    shell("rdma link delete rxe2 >/dev/null 2>&1 &");
    CHECK(next_result() != SUMRDMA_OK);
    OK(sumrdma_client_close(rig.client));
    EVENTUALLY(sumrdma_pool_remove(rig.servers_pool, rig.range) == SUMRDMA_NO_DEVICE);
    EVENTUALLY(sumrdma_pool_remove(rig.clients_pool, rig.range) == SUMRDMA_NO_DEVICE);
    every_use_says(SUMRDMA_NO_DEVICE, "the pool's RDMA device went away");
}

TEST(a_pool_that_has_lost_its_device_says_so_at_every_use)
{
    between(ADD_SECOND_DEVICE " && ip addr add 198.51.100.2/24 dev eth2", lose_the_device, "ip link delete eth2");
}
