/* Loans, pulls and pushes that go well, and calls that are refused. */
#define _GNU_SOURCE
#include "lending.h"
#include <sys/mman.h>

/* Moves `size` bytes, and checks that no byte around them changes. */
static void moves_exactly(int method, size_t in_region, size_t in_loan, size_t in_range, size_t size)
{
    uint8_t *lent = rig.loan + in_region + in_loan, *own = rig.range + in_range;
    uint8_t *source = method == PULL ? lent : own, *target = method == PULL ? own : lent;
    size_t span = size + 16 * KIB;
    scramble(method == PULL ? rig.loan : rig.range, span, size);
    uint8_t *start = memset(method == PULL ? rig.range : rig.loan, BLANK, span);

    sumrdma_ticket ticket = hold(rig.loan + in_region, in_loan + size);
    OK(move(method, ticket, in_loan, own, size));
    OK(next_report());
    CHECK(rig.report.tag == (uint64_t)method && !memcmp(&rig.report.ticket, &ticket, sizeof ticket));
    finish(ticket);
    if (memcmp(source, target, size) || target[0] == BLANK || !is_all(start, target - start, BLANK) ||
        !is_all(target + size, start + span - target - size, BLANK))
        FAIL("wrong bytes: method %d, size %zu, offsets %zu, %zu and %zu", method, size, in_region, in_loan, in_range);
}

TEST(any_size_and_alignment_moves_and_nothing_around_it)
{
    size_t sizes[] = {1, 2, 7, 64, 65, 221, 1023, 1024, 1025, 4095, 4096, 4097, 8193, 65537};
    set_up_rig(MIB + 32 * KIB);
    for (int method = PULL; method <= PUSH; method++) {
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            moves_exactly(method, 0, 0, 0, sizes[i]);
            moves_exactly(method, 4095 - i, 1 + i % 5, 4093 + i, sizes[i]);
        }
        moves_exactly(method, 3, 5, 7, MIB + 1);
    }
}

TEST(regions_may_begin_and_end_anywhere_and_a_ninth_is_refused)
{
    enum { PART = 5001 };
    make_regions(9 * PART), make_server(NULL);
    rig.client = new_client(NULL);
    for (int i = 0; i < 9; i++) {
        int result = i < 8 ? SUMRDMA_OK : SUMRDMA_BAD_ARGUMENT;
        EQUAL(sumrdma_server_register(rig.server, rig.range + i * PART, PART, BOTH_WAYS), result);
        EQUAL(sumrdma_client_register(rig.client, rig.loan + i * PART, PART, BOTH_WAYS), result);
    }
    start_listening(), connect_client();
    for (int i = 0; i < 16; i++) {
        uint8_t *lent = rig.loan + i / 2 * PART, *own = rig.range + (7 - i / 2) * PART;
        scramble(i % 2 ? own : lent, PART, i);
        sumrdma_ticket ticket = hold(lent, PART);
        OK(move(PULL + i % 2, ticket, 0, own, PART));
        finish(ticket);
        CHECK(!memcmp(lent, own, PART));
    }
    EQUAL(lend(HOLD, rig.loan + PART - 1, 2), SUMRDMA_OUTSIDE_REGIONS);
    EQUAL(lend(HOLD, rig.loan + 8 * PART, 1), SUMRDMA_OUTSIDE_REGIONS);
    EQUAL(move(PULL, hold(rig.loan, 2), 0, rig.range + PART - 1, 2), SUMRDMA_OUTSIDE_REGIONS);
}

static uint8_t *read_only_file(size_t size, uint64_t seed)
{
    uint8_t *bytes = new_pages(size);
    int file = memfd_create("region", 0);
    scramble(bytes, size, seed);
    EQUAL(write(file, bytes, size), size);
    CHECK(mmap(bytes, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) == bytes && !close(file));
    return bytes;
}

TEST(read_only_mappings_are_sources_and_rights_are_kept)
{
    enum { SIZE = 40000 };
    uint8_t *client_file = read_only_file(SIZE, 1), *server_file = read_only_file(SIZE, 2);
    make_regions(SIZE), make_server(NULL);
    rig.client = new_client(NULL);
    OK(sumrdma_server_register(rig.server, server_file, SIZE, SUMRDMA_READABLE));
    OK(sumrdma_server_register(rig.server, rig.range, SIZE, SUMRDMA_WRITABLE));
    OK(sumrdma_client_register(rig.client, client_file, SIZE, SUMRDMA_READABLE));
    OK(sumrdma_client_register(rig.client, rig.loan, SIZE, SUMRDMA_WRITABLE));
    start_listening(), connect_client();

    sumrdma_ticket ticket = hold(client_file, SIZE);
    EQUAL(move(PUSH, ticket, 0, server_file, SIZE), SUMRDMA_NO_ACCESS);
    EQUAL(move(PULL, ticket, 0, server_file, SIZE), SUMRDMA_NO_ACCESS);
    OK(move(PULL, ticket, 0, rig.range, SIZE));
    finish(ticket);
    CHECK(!memcmp(rig.range, client_file, SIZE));

    ticket = hold(rig.loan, SIZE);
    EQUAL(move(PULL, ticket, 0, rig.range, SIZE), SUMRDMA_NO_ACCESS);
    EQUAL(move(PUSH, ticket, 0, rig.range, SIZE), SUMRDMA_NO_ACCESS);
    OK(move(PUSH, ticket, 0, server_file, SIZE));
    finish(ticket);
    CHECK(!memcmp(rig.loan, server_file, SIZE));
    EQUAL(rig.reports, 2);
}

TEST(a_read_only_mapping_cannot_be_a_writable_region)
{
    uint8_t *file = read_only_file(8 * KIB, 1);
    set_up_rig(8 * KIB);
    sumrdma_server *server = new_server(NULL);
    OK(sumrdma_server_register(server, file, 8 * KIB, BOTH_WAYS));
    CHECK(sumrdma_listen(server, at_port(0)) != SUMRDMA_OK);
    SAYS(sumrdma_server_error(server), "region");

    rig.client = new_client(NULL);
    OK(sumrdma_client_register(rig.client, file, 8 * KIB, BOTH_WAYS));
    CHECK(sumrdma_submit_connect(rig.client, rig.service->address, 0) || next_result());
    SAYS(sumrdma_client_error(rig.client), "region");
}

TEST(bad_regions_are_refused)
{
    make_regions(4 * KIB), make_server(NULL);
    rig.client = new_client(NULL);
    struct { void *memory; size_t size; int access; } bad[] = {
        {NULL, 1, BOTH_WAYS}, {rig.loan, 0, BOTH_WAYS}, {rig.loan, SIZE_MAX, BOTH_WAYS},
        {rig.loan, 1, 0},     {rig.loan, 1, 4},         {rig.loan, 1, -1}};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        EQUAL(sumrdma_client_register(rig.client, bad[i].memory, bad[i].size, bad[i].access), SUMRDMA_BAD_ARGUMENT);
        EQUAL(sumrdma_server_register(rig.server, bad[i].memory, bad[i].size, bad[i].access), SUMRDMA_BAD_ARGUMENT);
    }
    EQUAL(sumrdma_client_register(NULL, rig.loan, 1, BOTH_WAYS), SUMRDMA_BAD_ARGUMENT);
    EQUAL(sumrdma_server_register(NULL, rig.range, 1, BOTH_WAYS), SUMRDMA_BAD_ARGUMENT);
    OK(sumrdma_client_register(rig.client, rig.loan, rig.size, BOTH_WAYS));
    OK(sumrdma_server_register(rig.server, rig.range, rig.size, BOTH_WAYS));
    start_listening(), connect_client();
    EQUAL(sumrdma_client_register(rig.client, rig.range, 1, BOTH_WAYS), SUMRDMA_WRONG_STATE);
    EQUAL(sumrdma_server_register(rig.server, rig.loan, 1, BOTH_WAYS), SUMRDMA_WRONG_STATE);
    moves_both_ways(rig.size);
}

TEST(a_bad_loan_fails_its_own_call)
{
    set_up_rig(8 * KIB);
    EQUAL(lend(HOLD, rig.loan, 0), SUMRDMA_BAD_ARGUMENT);
    EQUAL(lend(HOLD, NULL, 1), SUMRDMA_BAD_ARGUMENT);
    EQUAL(lend(SUMRDMA_SUM, rig.loan, 1), SUMRDMA_BAD_ARGUMENT);
    EQUAL(lend(HOLD, rig.loan - 1, 2), SUMRDMA_OUTSIDE_REGIONS);
    EQUAL(lend(HOLD, rig.loan + 1, rig.size), SUMRDMA_OUTSIDE_REGIONS);
    EQUAL(lend(HOLD, rig.loan + rig.size, 1), SUMRDMA_OUTSIDE_REGIONS);
    EQUAL(lend(HOLD, rig.loan + 1, SIZE_MAX / 2), SUMRDMA_OUTSIDE_REGIONS);
    EQUAL(lend(HOLD, rig.loan + 1, SIZE_MAX), SUMRDMA_BAD_ARGUMENT);
    EQUAL(sumrdma_call_lending(rig.client, HOLD, NULL, 0, rig.range, 1, NULL, 0, NULL), SUMRDMA_OUTSIDE_REGIONS);
    SAYS(sumrdma_client_error(rig.client), "region");
    EQUAL(sumrdma_submit_lending(rig.client, HOLD, rig.loan, 4097, rig.loan, 1, 0, 0), SUMRDMA_REQUEST_TOO_BIG);
    moves_both_ways(rig.size);
    EQUAL(rig.requests, 2);
}

TEST_BOTH_WAYS(a_bad_call_has_its_own_result_and_moves_nothing)
{
    enum { LENT = 4000 };
    set_up_rig(8 * KIB);
    OK(sumrdma_submit(rig.client, HOLD, NULL, 0, 0, 0));
    UNTIL(rig.requests);
    EQUAL(rig.request.loan_size, 0);
    EQUAL(move(method, rig.request.ticket, 0, rig.range, 1), SUMRDMA_NO_LOAN);
    finish(rig.request.ticket);

    OK(lend(DEFER, rig.loan, LENT));
    UNTIL(rig.service->kept);
    EQUAL(move(method, rig.service->tickets[0], 0, rig.range, 1), SUMRDMA_WRONG_STATE);
    OK(sumrdma_reply(rig.server, rig.service->tickets[0], SUMRDMA_OK, NULL, 0));
    OK(next_result());

    scramble(method == PULL ? rig.loan : rig.range, rig.size, 1);
    sumrdma_ticket ticket = hold(rig.loan + 100, LENT);
    EQUAL(move(method, ticket, 0, rig.range, 0), SUMRDMA_BAD_ARGUMENT);
    EQUAL(move(method, ticket, 0, NULL, 1), SUMRDMA_BAD_ARGUMENT);
    EQUAL(move(method, ticket, 0, rig.range, LENT + 1), SUMRDMA_OUTSIDE_LOAN);
    EQUAL(move(method, ticket, 1, rig.range, LENT), SUMRDMA_OUTSIDE_LOAN);
    EQUAL(move(method, ticket, LENT, rig.range, 1), SUMRDMA_OUTSIDE_LOAN);
    EQUAL(move(method, ticket, SIZE_MAX, rig.range, 2), SUMRDMA_OUTSIDE_LOAN);
    EQUAL(move(method, ticket, (size_t)1 << 32, rig.range, 1), SUMRDMA_OUTSIDE_LOAN);
    EQUAL(move(method, ticket, 0, rig.range - 1, 2), SUMRDMA_OUTSIDE_REGIONS);
    EQUAL(move(method, ticket, 0, rig.range + rig.size - 1, 2), SUMRDMA_OUTSIDE_REGIONS);
    EQUAL(move(method, ticket, 0, rig.request.reply, 1), SUMRDMA_OUTSIDE_REGIONS);
    sumrdma_ticket junk;
    EQUAL(move(method, *(sumrdma_ticket *)memset(&junk, 0xff, sizeof junk), 0, rig.range, 1), SUMRDMA_WRONG_STATE);
    finish(ticket);
    EQUAL(move(method, ticket, 0, rig.range, 1), SUMRDMA_WRONG_STATE);

    /* The old ticket's frame now holds another loan. */
    sumrdma_ticket later = hold(rig.loan, LENT);
    EQUAL(move(method, ticket, 0, rig.range, 1), SUMRDMA_WRONG_STATE);
    OK(sumrdma_on_moved(rig.server, NULL, NULL));
    EQUAL(move(method, later, 0, rig.range, 1), SUMRDMA_WRONG_STATE);
    finish(later);
    CHECK(!rig.reports && is_all(method == PULL ? rig.range : rig.loan, rig.size, BLANK));
    echoes();
}

TEST_BOTH_WAYS(the_reply_follows_a_finish_that_comes_at_once)
{
    set_up_rig(256 * KIB);
    scramble(method == PULL ? rig.loan : rig.range, rig.size, 1);
    sumrdma_ticket ticket = hold(rig.loan, rig.size);
    OK(move(method, ticket, 0, rig.range, rig.size));
    EQUAL(move(PULL, ticket, 0, rig.range, 1), SUMRDMA_MOVING);
    EQUAL(move(PUSH, ticket, 0, rig.range, 1), SUMRDMA_MOVING);
    memcpy(rig.request.reply, "answered", 8);
    OK(sumrdma_finish(rig.server, ticket, SUMRDMA_OK, 8));
    EQUAL(move(method, ticket, 0, rig.range, 1), SUMRDMA_WRONG_STATE);
    OK(next_result());
    CHECK(!memcmp(rig.loan, rig.range, rig.size));
    CHECK(rig.completion.reply_size == 8 && !memcmp(rig.completion.reply, "answered", 8));
    EQUAL(rig.reports, 1);
    OK(rig.report.result);
}

enum { LINKS = 20, LINK = 3001 };

/* Pulls each part of the loan's first half, and pushes it into the second. */
static void start_the_next_link(void)
{
    int next = rig.reports + 1, part = next / 2;
    OK(rig.report.result);
    if (part < LINKS)
        OK(move(PULL + next % 2, rig.report.ticket, (part + next % 2 * LINKS) * LINK, rig.range, LINK));
    else
        OK(sumrdma_finish(rig.server, rig.report.ticket, SUMRDMA_OK, 0));
}

TEST(moved_may_start_the_next_transfer)
{
    set_up_rig(2 * LINKS * LINK);
    scramble(rig.loan, LINKS * LINK, 1);
    rig.on_report = start_the_next_link;
    OK(move(PULL, hold(rig.loan, rig.size), 0, rig.range, LINK));
    OK(next_result());
    EQUAL(rig.reports, 2 * LINKS);
    CHECK(!memcmp(rig.loan, rig.loan + LINKS * LINK, LINKS * LINK));
}

TEST(a_blocking_call_lends_beside_a_request_and_a_reply_of_full_size)
{
    uint8_t request[4096], reply[4096];
    size_t size;
    set_up_rig(20000);
    resume(rig.service);
    OK(sumrdma_call_lending(rig.client, ECHO, fill(request, 4096, 1), 4096, rig.loan, 1, reply, 4096, &size));
    CHECK(size == 4096 && is_filled(reply, 4096, 1));
    for (int method = PULL; method <= PUSH; method++) {
        scramble(method == PULL ? rig.loan : rig.range, rig.size, method);
        OK(sumrdma_call_lending(rig.client, method, request, 4096, rig.loan, rig.size, NULL, 0, NULL));
        CHECK(!memcmp(rig.loan, rig.range, rig.size));
    }
    suspend(rig.service);
}

TEST(requests_that_lend_travel_alone_and_leave_the_last_frame)
{
    sumrdma_ticket tickets[3];
    set_up_rig(4 * KIB);
    OK(submit_filled(rig.client, ECHO, 8, 1));
    OK(lend(HOLD, rig.loan, 1));
    OK(submit_filled(rig.client, ECHO, 8, 2));
    for (int i = 0; i < 2; i++)
        next_result(), is_echo(rig.completion, 8);
    UNTIL(rig.requests);
    tickets[0] = rig.request.ticket, tickets[1] = hold(rig.loan, 2), tickets[2] = hold(rig.loan, 3);
    EQUAL(lend(HOLD, rig.loan, 4), SUMRDMA_AGAIN);
    echoes();
    for (int i = 0; i < 3; i++)
        finish(tickets[i]);
}

TEST(a_request_that_was_given_up_ends_when_its_worker_has_finished)
{
    set_up_rig(4 * KIB);
    sumrdma_ticket ticket = hold(rig.loan, rig.size);
    int before = rig.completions;
    OK(sumrdma_cancel(rig.client, HOLD));
    UNTIL(sumrdma_wanted(rig.server, ticket) == SUMRDMA_GONE);
    EQUAL(move(PULL, ticket, 0, rig.range, 1), SUMRDMA_GONE);
    EQUAL(move(PUSH, ticket, 0, rig.range, 1), SUMRDMA_GONE);
    step_for(rig.server, rig.client, 200);
    EQUAL(rig.completions, before);
    EQUAL(sumrdma_finish(rig.server, ticket, SUMRDMA_OK, 0), SUMRDMA_GONE);
    EQUAL(next_result(), SUMRDMA_CANCELLED);
    EQUAL(rig.reports, 0);
    moves_both_ways(rig.size);
}

TEST(regions_last_through_new_connections_and_a_new_listen)
{
    set_up_rig(20000);
    for (int round = 0; round < 3; round++) {
        moves_both_ways(rig.size);
        OK(sumrdma_submit_disconnect(rig.client, 0));
        OK(next_result());
        if (round == 1) {
            OK(sumrdma_server_drain(rig.server, FOREVER));
            UNTIL(rig.served == SUMRDMA_DRAINED);
            start_listening();
        }
        connect_client();
    }
}

TEST_BOTH_WAYS(small_requests_are_answered_all_along)
{
    set_up_rig(2 * MIB);
    sumrdma_client *lender = rig.client, *other = rig.client = new_client(NULL);
    connect_client();
    rig.client = lender;
    scramble(method == PULL ? rig.loan : rig.range, rig.size, 1);
    sumrdma_ticket ticket = hold(rig.loan, rig.size);
    OK(move(method, ticket, 0, rig.range, rig.size));
    int rounds = 0;
    for (; !rig.reports; rounds++) {
        rig.client = other, echoes();
        rig.client = lender, echoes();
    }
    /* This counts turns, so the machine's speed does not matter. */
    if (rounds < 3)
        FAIL("only %d rounds fitted into the transfer", rounds);
    finish(ticket);
    CHECK(!memcmp(rig.loan, rig.range, rig.size));
}

/* The same pages again and again, and then one of their own, stand in for 4 GiB of memory. */
static uint8_t *over_four_gib(size_t *size)
{
    enum { REPEAT = 16 * MIB };
    *size = ((size_t)4 << 30) + 64 * KIB;
    uint8_t *start = mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int file = memfd_create("region", 0);
    CHECK(start != MAP_FAILED && !ftruncate(file, REPEAT));
    for (size_t at = 0; at + REPEAT < *size; at += REPEAT)
        CHECK(mmap(start + at, REPEAT, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
    return start;
}

static int plain_verbs_register(void *memory, size_t size)
{
    struct plain listener;
    plain_listen(&listener, host, 0);
    struct ibv_pd *domain = ibv_alloc_pd(listener.id->verbs);
    struct ibv_mr *region = ibv_reg_mr(domain, memory, size, IBV_ACCESS_LOCAL_WRITE);
    CHECK((!region || !ibv_dereg_mr(region)) && !ibv_dealloc_pd(domain));
    return region != NULL;
}

static void both_ends_name_the_size_as_the_cause(void)
{
    make_server(NULL);
    OK(sumrdma_server_register(rig.server, rig.range, rig.size, BOTH_WAYS));
    EQUAL(sumrdma_listen(rig.server, at_port(0)), SUMRDMA_SYSTEM);
    SAYS(sumrdma_server_error(rig.server), "split a large region");

    rig.client = new_client(NULL);
    OK(sumrdma_client_register(rig.client, rig.loan, rig.size, BOTH_WAYS));
    EQUAL(sumrdma_connect(rig.client, start_service(NULL)->address), SUMRDMA_SYSTEM);
    SAYS(sumrdma_client_error(rig.client), "split a large region");
}

TEST(long_a_loan_and_its_offsets_may_exceed_four_gib)
{
    enum { SIZE = 30000 };
    rig.loan = over_four_gib(&rig.size), rig.range = over_four_gib(&rig.size);
    if (!plain_verbs_register(rig.range, rig.size)) {
        puts("NOT TESTED a loan of over 4 GiB: this kernel's Soft-RoCE registers no such region; only the refusal was");
        both_ends_name_the_size_as_the_cause();
        return;
    }
    set_up_server(OPTIONS(.timeout_ms = FOREVER)), set_up_client(OPTIONS(.timeout_ms = FOREVER));
    sumrdma_ticket ticket = hold(rig.loan, rig.size);
    size_t offsets[] = {rig.size - SIZE, ((size_t)4 << 30) - SIZE / 2};
    for (int i = 0; i < 4; i++) {
        size_t at = offsets[i / 2];
        scramble((i % 2 ? rig.range : rig.loan) + at, SIZE, i);
        OK(move(PULL + i % 2, ticket, at, rig.range + at, SIZE));
        OK(next_report());
        CHECK(!memcmp(rig.loan + at, rig.range + at, SIZE));
    }
    finish(ticket);
}

TEST(a_client_takes_a_region_whenever_it_is_not_connected)
{
    make_regions(KIB);
    set_up_server(NULL);
    rig.client = new_client(NULL);
    EQUAL(sumrdma_connect(rig.client, at_port(20079)), SUMRDMA_NOT_LISTENING);
    for (int i = 0; i < 2; i++) {
        OK(sumrdma_client_register(rig.client, rig.loan = new_pages(KIB), KIB, BOTH_WAYS));
        connect_client();
        EQUAL(sumrdma_client_register(rig.client, new_pages(KIB), KIB, BOTH_WAYS), SUMRDMA_WRONG_STATE);
        SAYS(sumrdma_client_error(rig.client), "disconnect");
        moves_both_ways(KIB);
        OK(sumrdma_submit_disconnect(rig.client, 0));
        OK(next_result());
    }
}
