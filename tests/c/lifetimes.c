/* The header's promises about how long bytes live, what a ticket matches, and what comes in which
 * order. */
#include "harness.h"

/* Gives `count` submitted requests in one poll. The sum's reply comes after theirs. */
static void poll_batch(sumrdma_client *client, sumrdma_completion *done, size_t count)
{
    adds(client);
    EQUAL(polled(client, done, count), count);
}

/* Gives a reply time to land, without a call on the client. */
static void let_replies_land(void)
{
    usleep(100000);
}

static sumrdma_completion first_then_other(sumrdma_client *client)
{
    OK(sumrdma_submit(client, ECHO, "first", 5, 5, 1));
    sumrdma_completion first = completes(client, 1, SUMRDMA_OK);
    OK(sumrdma_submit(client, ECHO, "other", 5, 2048, 2));
    return first;
}

/* With one frame, the later request cannot be copied before "other" has been answered. */
TEST(a_polled_reply_can_be_submitted_or_called_behind_another_request)
{
    struct service *service = start_service(NULL);
    for (uint32_t frames = 1; frames <= 4; frames += 3) {
        sumrdma_client *client = connected(service->address, OPTIONS(.frames = frames));
        for (int round = 0; round < 50; round++) {
            char reply[4096];
            size_t size;
            OK(sumrdma_call(client, ECHO, first_then_other(client).reply, 5, reply, sizeof reply, &size));
            CHECK(size == 5 && !memcmp(reply, "first", 5));
            CHECK(!memcmp(completes(client, 2, SUMRDMA_OK).reply, "other", 5));
            if (frames == 1)
                continue;
            OK(sumrdma_submit(client, ECHO, first_then_other(client).reply, 5, 4096, 3));
            CHECK(!memcmp(completes(client, 2, SUMRDMA_OK).reply, "other", 5));
            CHECK(!memcmp(completes(client, 3, SUMRDMA_OK).reply, "first", 5));
        }
    }
}

TEST(a_batch_outlives_the_submits_made_while_walking_it)
{
    enum { BATCH = 200, SIZE = 72 };
    sumrdma_client *client = connected(start_service(NULL)->address, NULL);
    sumrdma_completion done[BATCH];
    for (uint64_t tag = 0; tag < BATCH; tag++)
        OK(submit_filled(client, ECHO, SIZE, tag));
    for (uint64_t round = 0; round < 3; round++) {
        poll_batch(client, done, BATCH);
        for (size_t i = 0; i < BATCH; i++) {
            is_echo(done[i], SIZE);
            EQUAL(done[i].tag, round * BATCH + i);
            OK(submit_filled(client, ECHO, SIZE, done[i].tag + BATCH));
        }
        let_replies_land();
        for (size_t i = 0; i < BATCH; i++)
            is_echo(done[i], SIZE);
    }
}

TEST(each_polled_frame_makes_room_for_a_submit)
{
    struct service *service = start_service(OPTIONS(.frames = 32));
    uint32_t windows[] = {1, 2, 4, 32};
    for (size_t n = 0; n < LENGTH(windows); n++) {
        sumrdma_client *client = connected(service->address, OPTIONS(.frames = windows[n]));
        sumrdma_completion done[32];
        uint64_t sent = 0, ended = 0;
        size_t batches[] = {windows[n], 1, (windows[n] + 1) / 2, windows[n], windows[n]};
        for (size_t round = 0; round < LENGTH(batches); round++) {
            while (sent < ended + windows[n])
                OK(submit_filled(client, ECHO, 4096, sent++));
            EQUAL(submit_filled(client, ECHO, 4096, sent), SUMRDMA_AGAIN);
            poll_batch(client, done, batches[round]);
            for (size_t i = 0; i < batches[round]; i++) {
                EQUAL(done[i].tag, ended++);
                is_echo(done[i], 4096);
            }
        }
    }
}

TEST(polled_replies_can_be_the_arrays_of_add_many)
{
    enum { COUNT = 1024 };
    struct service *service = start_service(NULL);
    static uint32_t a[COUNT], b[COUNT], sums[COUNT];
    for (uint32_t frames = 1; frames <= 4; frames++) {
        sumrdma_client *client = connected(service->address, OPTIONS(.frames = frames));
        size_t replies = frames == 1 ? 1 : 2;
        sumrdma_completion done[2];
        for (uint64_t tag = 0; tag < replies; tag++)
            OK(submit_filled(client, ECHO, sizeof a, tag));
        poll_batch(client, done, replies);
        fill(a, sizeof a, 0);
        fill(b, sizeof b, replies - 1);
        /* This one is still queued when the sums start. */
        if (frames > 2)
            OK(submit_filled(client, ECHO, 3000, 7));
        OK(sumrdma_add_many(client, done[0].reply, done[replies - 1].reply, COUNT, sums));
        for (size_t i = 0; i < COUNT; i++)
            EQUAL(sums[i], a[i] + b[i]);
        if (frames > 2)
            is_echo(completes(client, 7, SUMRDMA_OK), 3000);
    }
}

TEST(add_many_refuses_polled_replies_whose_buffers_submits_need)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, NULL);
    sumrdma_completion done[4];
    static uint32_t sums[1024];
    for (uint64_t tag = 0; tag < 4; tag++)
        OK(submit_filled(client, ECHO, 4096, tag));
    poll_batch(client, done, 4);
    for (uint64_t tag = 4; tag < 8; tag++)
        OK(submit_filled(client, ECHO, 4096, tag));
    EQUAL(sumrdma_add_many(client, done[0].reply, done[3].reply, LENGTH(sums), sums), SUMRDMA_WRONG_STATE);
    SAYS(sumrdma_client_error(client), "copy them");
    for (uint64_t tag = 4; tag < 8; tag++)
        is_echo(completes(client, tag, SUMRDMA_OK), 4096);
    EQUAL(service->sums, 1);
}

TEST(a_polled_reply_outlives_failed_submits_and_the_connection)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, NULL);
    OK(submit_filled(client, ECHO, 4096, 0));
    sumrdma_completion done = completes(client, 0, SUMRDMA_OK);
    for (uint64_t tag = 1; tag <= 4; tag++)
        OK(submit_filled(client, ECHO, 4096, tag));
    EQUAL(submit_filled(client, ECHO, 4096, 5), SUMRDMA_AGAIN);
    EQUAL(sumrdma_submit(client, ECHO, NULL, 1, 0, 6), SUMRDMA_BAD_ARGUMENT);
    let_replies_land();
    is_echo(done, 4096);
    OK(sumrdma_submit_disconnect(client, 7));
    dropped(service, 1, SUMRDMA_DISCONNECTED, "closed");
    is_echo(done, 4096);
}

static sumrdma_ticket deferred(struct service *service, sumrdma_client *client)
{
    OK(sumrdma_submit(client, DEFER, NULL, 0, 8, 0));
    adds(client);
    suspend(service);
    return service->tickets[--service->kept];
}

static void only_its_own_ticket_answers(struct service *service, sumrdma_ticket foreign)
{
    sumrdma_client *client = connected(service->address, NULL);
    sumrdma_ticket own = deferred(service, client);
    EQUAL(sumrdma_reply(service->server, foreign, SUMRDMA_OK, "foreign", 7), SUMRDMA_GONE);
    EQUAL(sumrdma_disconnect(service->server, foreign.connection), SUMRDMA_GONE);
    OK(sumrdma_reply(service->server, own, SUMRDMA_OK, "own", 3));
    sumrdma_completion done = completes(client, 0, SUMRDMA_OK);
    CHECK(done.reply_size == 3 && !memcmp(done.reply, "own", 3));
}

TEST(a_ticket_matches_nothing_on_another_server)
{
    struct service *first = start_service(NULL);
    only_its_own_ticket_answers(start_service(NULL), deferred(first, connected(first->address, NULL)));
}

TEST(a_ticket_matches_nothing_on_a_later_server_in_the_same_memory)
{
    static char memory[SUMRDMA_SERVER_BYTES];
    static struct service service;
    sumrdma_ticket old;
    for (int life = 0; life < 2; life++) {
        service.server = sumrdma_server_init(memory, sizeof memory, NULL);
        OK(sumrdma_on_call(service.server, service_call, &service));
        OK(sumrdma_listen(service.server, at_port(0)));
        strcpy(service.address, sumrdma_server_address(service.server));
        resume(&service);
        if (life == 0)
            old = deferred(&service, connected(service.address, NULL));
        else
            only_its_own_ticket_answers(&service, old);
        OK(sumrdma_server_close(service.server));
    }
}

static int reply_too_early(void *server, sumrdma_request *request)
{
    EQUAL(sumrdma_reply(server, request->ticket, SUMRDMA_OK, "early", 5), SUMRDMA_WRONG_STATE);
    SAYS(sumrdma_server_error(server), "handler is running");
    SAYS(sumrdma_server_error(server), "write its reply buffer, and return");
    EQUAL(request->reply_size, 0);
    request->reply_size = request->reply_capacity;
    fill(request->reply, request->reply_size, 9);
    return SUMRDMA_OK;
}

TEST(a_reply_from_inside_its_own_handler_says_what_is_wrong)
{
    struct service *service = new_service(NULL);
    OK(sumrdma_on_call(service->server, reply_too_early, service->server));
    resume(service);
    sumrdma_client *client = connected(service->address, NULL);
    OK(submit_filled(client, ECHO, 20, 9));
    is_echo(completes(client, 9, SUMRDMA_OK), 20);
}

static int expect_the_next_number(void *userdata, sumrdma_request *request)
{
    struct service *service = userdata;
    EQUAL(service->events[SUMRDMA_EVENT_CONNECTED], 1);
    EQUAL(*(const int *)request->data, service->calls++);
    return SUMRDMA_OK;
}

/* Follow-ups wait for reply buffers, and blocking calls have a frame of their own. Neither may overtake. */
TEST(requests_reach_the_handler_in_the_order_of_the_calls)
{
    struct service *service = new_service(NULL);
    OK(sumrdma_on_call(service->server, expect_the_next_number, service));
    resume(service);
    sumrdma_client *client = connected(service->address, NULL);
    sumrdma_completion done[16];
    int number = 0, pending = 0;
    while (number < 600) {
        int choice = random() % 16, result = SUMRDMA_OK;
        if (choice == 0) {
            OK(sumrdma_call(client, ECHO, &number, sizeof number, NULL, 0, NULL));
            number++;
        } else if (choice > 1 && !(result = sumrdma_submit(client, ECHO, &number, sizeof number, random() % 4097, 0))) {
            number++;
            pending++;
        } else {
            CHECK(choice == 1 || result == SUMRDMA_AGAIN);
            pending -= polled(client, done, 1 + random() % LENGTH(done));
        }
    }
    for (; pending; pending--)
        OK(next_completion(client).result);
    EQUAL(service->calls, number);
    stays_quiet(client, 0);
}

TEST(a_failed_connection_ends_each_request_once_and_later_ones_alike)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, NULL);
    EQUAL(sumrdma_call(client, 999, NULL, 0, NULL, 0, NULL), SUMRDMA_UNKNOWN_METHOD);
    const char *line = sumrdma_client_error(client);
    for (uint64_t tag = 0; tag < 6; tag++)
        OK(submit_filled(client, IGNORE, 2000, tag));
    adds(client);
    suspend(service);
    OK(sumrdma_server_close(service->server));
    unsigned seen = 0;
    for (int i = 0; i < 6; i++) {
        sumrdma_completion done = next_completion(client);
        EQUAL(done.result, SUMRDMA_DISCONNECTED);
        seen |= 1u << done.tag;
    }
    EQUAL(seen, 63);
    EQUAL(submit_filled(client, ECHO, 8, 6), SUMRDMA_DISCONNECTED);
    EQUAL(sumrdma_submit_connect(client, "a b", 7), SUMRDMA_BAD_ADDRESS);
    stays_quiet(client, 50);
    /* A line lives until the next is asked for. */
    SAYS(line, "no such method");
}
