/* Requests that travel alone: their deadlines, cancels and frames. */
#include "framed.h"
#include "keeper.h"

/* With this, no timer hides a wake-up that was lost. */
#define PATIENT(...) OPTIONS(.timeout_ms = FOREVER, __VA_ARGS__)

TEST(a_miss_ends_only_that_request_and_the_frame_comes_back)
{
    struct service *service = start_keeper(PATIENT());
    sumrdma_client *client = connected_with_deadline(service->address, PATIENT(.frames = 3), FOREVER);
    OK(submit_filled(client, KEEP, 100, 0));
    OK(sumrdma_set_deadline(client, 100));
    for (uint64_t tag = 1; tag <= 3; tag++) {
        double start = seconds();
        submit_when_free(client, IGNORE, 8, tag);
        EQUAL(completes(client, tag, SUMRDMA_DEADLINE).reply_size, 0);
        CHECK(seconds() - start >= 0.099);
    }
    size_t size = 77;
    EQUAL(sumrdma_call(client, IGNORE, NULL, 0, NULL, 0, &size), SUMRDMA_DEADLINE);
    SAYS(sumrdma_client_error(client), "missed its deadline");
    EQUAL(size, 77);
    OK(finish_echo(service, kept(0)));
    is_echo(completes(client, 0, SUMRDMA_OK), 100);
    OK(sumrdma_set_deadline(client, 0));
    adds(client);
    EQUAL(service->events[SUMRDMA_EVENT_DISCONNECTED], 0);
}

TEST(a_deadline_may_be_longer_than_the_timeout_of_either_end)
{
    sumrdma_options *hasty = OPTIONS(.timeout_ms = 1000);
    struct service *service = start_keeper(hasty);
    sumrdma_client *client = connected_with_deadline(service->address, hasty, FOREVER);
    OK(submit_filled(client, KEEP, 100, 1));
    stays_quiet(client, 2500);
    OK(finish_echo(service, kept(0)));
    is_echo(completes(client, 1, SUMRDMA_OK), 100);
}

TEST(a_cancel_completes_at_the_next_poll_and_only_once)
{
    struct service *service = start_service(PATIENT());
    sumrdma_client *client = connected_with_deadline(service->address, PATIENT(), FOREVER);
    sumrdma_completion done[4];
    OK(submit_filled(client, DEFER, 8, 5));
    EVENTUALLY(service->kept);
    suspend(service);
    OK(sumrdma_wanted(service->server, service->tickets[0]));
    OK(sumrdma_cancel(client, 5));
    CHECK(is_readable(sumrdma_client_fd(client), 0));
    EQUAL(sumrdma_cancel(client, 5), SUMRDMA_GONE);
    EQUAL(polled(client, done, LENGTH(done)), 1);
    CHECK(done->tag == 5 && done->result == SUMRDMA_CANCELLED && done->reply_size == 0);
    /* The frame is still out, but no completion waits any more. */
    EQUAL(sumrdma_cancel(client, 5), SUMRDMA_BAD_ARGUMENT);

    EVENTUALLY(!sumrdma_server_poll(service->server) && sumrdma_wanted(service->server, service->tickets[0]));
    EQUAL(sumrdma_reply(service->server, service->tickets[0], SUMRDMA_OK, "late", 4), SUMRDMA_GONE);
    resume(service);
    adds(client);
    stays_quiet(client, 50);
}

TEST(a_cancel_ends_one_request_that_is_alone_and_unanswered)
{
    struct service *service = start_keeper(OPTIONS(.frames = 8));
    sumrdma_client *client = connected(service->address, OPTIONS(.frames = 8));
    EQUAL(sumrdma_cancel(client, 0), SUMRDMA_BAD_ARGUMENT);
    SAYS(sumrdma_client_error(client), "set a deadline");
    OK(submit_filled(client, ECHO, 8, 1));
    EQUAL(sumrdma_cancel(client, 1), SUMRDMA_BAD_ARGUMENT);
    is_echo(completes(client, 1, SUMRDMA_OK), 8);

    OK(sumrdma_set_deadline(client, FOREVER));
    OK(submit_filled(client, ECHO, 8, 2));
    adds(client);
    EQUAL(sumrdma_cancel(client, 2), SUMRDMA_GONE);
    is_echo(completes(client, 2, SUMRDMA_OK), 8);

    OK(submit_filled(client, KEEP, 8, 3));
    OK(submit_filled(client, KEEP, 8, 3));
    adds(client);
    OK(sumrdma_cancel(client, 3));
    completes(client, 3, SUMRDMA_CANCELLED);
    adds(client);
    EQUAL(finish_echo(service, kept(0)) + finish_echo(service, kept(1)), SUMRDMA_OK + SUMRDMA_GONE);
    is_echo(completes(client, 3, SUMRDMA_OK), 8);
    stays_quiet(client, 50);
}

TEST(a_request_cancelled_before_its_turn_reaches_no_handler)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected_with_deadline(service->address, OPTIONS(.frames = 1), FOREVER);
    adds(client);
    suspend(service);
    OK(submit_filled(client, ECHO, 8, 1));
    OK(sumrdma_cancel(client, 1));
    completes(client, 1, SUMRDMA_CANCELLED);
    stays_quiet(client, 300);
    resume(service);
    adds(client);
    EQUAL(service->calls, 0);
}

/* Polled replies have the buffers that these would need, so they have not left when they end. */
TEST(a_cancel_before_the_request_has_left_costs_the_connection_nothing)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, NULL);
    sumrdma_completion done[4];
    for (int round = 1; round <= 3; round++) {
        for (uint64_t tag = 0; tag < 4; tag++)
            OK(submit_filled(client, ECHO, 4096, tag));
        adds(client);
        EQUAL(polled(client, done, 4), 4);
        OK(sumrdma_set_deadline(client, FOREVER));
        for (uint64_t tag = 4; tag < 7; tag++)
            OK(submit_filled(client, IGNORE, 8, tag));
        for (uint64_t tag = 6; tag >= 4; tag--)
            OK(sumrdma_cancel(client, tag));
        OK(sumrdma_set_deadline(client, 0));
        for (int i = 0; i < 4; i++)
            is_echo(done[i], 4096);
        EQUAL(polled(client, done, 4), 3);
        EQUAL(1 << done[0].tag | 1 << done[1].tag | 1 << done[2].tag, 7 << 4);
        for (int i = 0; i < 3; i++)
            EQUAL(done[i].result, SUMRDMA_CANCELLED);
        adds(client);
        CHECK(service->calls <= 5 * round);
    }
}

/* The late replies have left before the server learns of the cancels, so they carry all their bytes. */
TEST(a_late_reply_lands_in_nothing_that_was_handed_out)
{
    struct service *service = start_keeper(NULL);
    sumrdma_client *client = connected_with_deadline(service->address, NULL, FOREVER);
    OK(submit_filled(client, DEFER, 4096, 0));
    OK(submit_filled(client, DEFER, 4096, 1));
    OK(submit_filled(client, ECHO, 4096, 2));
    sumrdma_completion held = completes(client, 2, SUMRDMA_OK);
    suspend(service);
    OK(sumrdma_cancel(client, 0));
    OK(sumrdma_cancel(client, 1));
    OK(sumrdma_set_deadline(client, 0));
    void *request;
    OK(sumrdma_reserve(client, 4096, 4096, &request));
    fill(request, 4096, 3);

    static const char late[4096];
    OK(sumrdma_reply(service->server, service->tickets[0], SUMRDMA_OK, late, sizeof late));
    OK(sumrdma_reply(service->server, service->tickets[1], SUMRDMA_OK, late, sizeof late));
    resume(service);
    usleep(200000);
    is_echo(held, 4096);
    OK(sumrdma_commit(client, ECHO, 4096, 3));
    completes(client, 0, SUMRDMA_CANCELLED);
    completes(client, 1, SUMRDMA_CANCELLED);
    is_echo(completes(client, 3, SUMRDMA_OK), 4096);
    stays_quiet(client, 50);
}

TEST(slow_requests_leave_the_last_frame_to_quick_ones)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected_with_deadline(service->address, OPTIONS(.frames = 100), FOREVER);
    for (uint64_t tag = 0; tag < 3; tag++)
        OK(submit_filled(client, IGNORE, 8, tag));
    EQUAL(submit_filled(client, IGNORE, 8, 3), SUMRDMA_AGAIN);
    OK(sumrdma_set_deadline(client, 50));
    EQUAL(sumrdma_call(client, ECHO, NULL, 0, NULL, 0, NULL), SUMRDMA_DEADLINE);
    OK(sumrdma_set_deadline(client, 0));
    adds(client);
    OK(submit_filled(client, ECHO, 4096, 4));
    is_echo(completes(client, 4, SUMRDMA_OK), 4096);
    EQUAL(service->calls, 4);
}

TEST(a_kept_request_holds_the_only_frame_until_it_is_finished)
{
    struct service *service = start_keeper(PATIENT());
    sumrdma_client *client = connected_with_deadline(service->address, OPTIONS(.frames = 1, .timeout_ms = 1000), FOREVER);
    OK(submit_filled(client, KEEP, 8, 1));
    sumrdma_request request = kept(0);
    OK(sumrdma_cancel(client, 1));
    completes(client, 1, SUMRDMA_CANCELLED);
    EVENTUALLY(sumrdma_wanted(service->server, request.ticket) == SUMRDMA_GONE);
    OK(sumrdma_set_deadline(client, 0));
    EQUAL(submit_filled(client, ECHO, 8, 2), SUMRDMA_AGAIN);
    EQUAL(sumrdma_add(client, 1, 2, &(uint32_t){0}), SUMRDMA_AGAIN);
    stays_quiet(client, 500);
    EQUAL(finish_echo(service, request), SUMRDMA_GONE);
    submit_when_free(client, ECHO, 8, 2);
    is_echo(completes(client, 2, SUMRDMA_OK), 8);
}

TEST(a_deadline_parts_later_requests_from_earlier_ones_and_outlives_the_connection)
{
    struct service *service = start_keeper(NULL);
    sumrdma_client *client = connected(service->address, NULL);
    OK(submit_filled(client, KEEP, 8, 1));
    OK(sumrdma_set_deadline(client, FOREVER));
    OK(submit_filled(client, ECHO, 8, 2));
    is_echo(completes(client, 2, SUMRDMA_OK), 8);
    OK(finish_echo(service, kept(0)));
    is_echo(completes(client, 1, SUMRDMA_OK), 8);

    OK(submit_filled(client, IGNORE, 8, 3));
    OK(submit_filled(client, IGNORE, 8, 4));
    OK(sumrdma_cancel(client, 3));
    OK(sumrdma_submit_disconnect(client, 5));
    completes(client, 3, SUMRDMA_CANCELLED);
    completes(client, 4, SUMRDMA_DISCONNECTED);
    completes(client, 5, SUMRDMA_OK);
    OK(sumrdma_connect(client, service->address));
    for (uint64_t tag = 6; tag < 9; tag++)
        OK(submit_filled(client, IGNORE, 8, tag));
    OK(sumrdma_cancel(client, 7));
    completes(client, 7, SUMRDMA_CANCELLED);
}

TEST(a_deadline_that_no_request_has_costs_no_frame)
{
    sumrdma_client *client = connected(start_service(NULL)->address, OPTIONS(.frames = 1));
    for (uint64_t tag = 0; tag < 6; tag++) {
        OK(sumrdma_set_deadline(client, tag % 2 ? FOREVER : 0));
        OK(sumrdma_set_deadline(client, 0));
        OK(sumrdma_submit(client, ECHO, "shared", 6, 8, tag));
    }
    for (uint64_t tag = 0; tag < 6; tag++)
        completes(client, tag, SUMRDMA_OK);
}

TEST(a_sum_with_a_deadline_does_not_join_the_sum_before_it)
{
    sumrdma_client *client = connected(start_service(NULL)->address, NULL);
    uint32_t pair[] = {1, 2};
    OK(sumrdma_submit(client, SUMRDMA_SUM, pair, 8, 4, 1));
    OK(sumrdma_set_deadline(client, FOREVER));
    OK(sumrdma_submit(client, SUMRDMA_SUM, pair, 8, 4, 2));
    OK(sumrdma_cancel(client, 2));
    completes(client, 2, SUMRDMA_CANCELLED);
    completes(client, 1, SUMRDMA_OK);
}

TEST(add_many_works_under_a_deadline_and_misses_it)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected_with_deadline(service->address, NULL, FOREVER);
    static uint32_t a[5000], sums[5000];
    fill(a, sizeof a, 1);
    suspend(service);
    OK(sumrdma_set_deadline(client, 100));
    EQUAL(sumrdma_add_many(client, a, a, LENGTH(a), sums), SUMRDMA_DEADLINE);
    resume(service);
    OK(sumrdma_set_deadline(client, FOREVER));
    OK(sumrdma_add_many(client, a, a, LENGTH(a), sums));
    for (size_t i = 0; i < LENGTH(a); i++)
        EQUAL(sums[i], 2 * a[i]);
    stays_quiet(client, 0);
}

TEST(a_hundred_wait_and_are_answered_in_random_order_while_quick_calls_pass)
{
    enum { WAITING = 100, SIZE = 200 };
    sumrdma_options *deep = OPTIONS(.clients = 1, .frames = 128, .message_size = SIZE);
    struct service *service = start_keeper(deep);
    sumrdma_client *client = connected_with_deadline(service->address, deep, FOREVER);
    int order[WAITING];
    for (int i = 0; i < WAITING; i++) {
        OK(submit_filled(client, KEEP, SIZE, i));
        int other = random() % (i + 1);
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
    OK(sumrdma_set_deadline(client, 0));
    for (int i = 0; i < WAITING; i++) {
        adds(client);
        OK(submit_filled(client, ECHO, SIZE, WAITING + i));
        is_echo(completes(client, WAITING + i, SUMRDMA_OK), SIZE);
        OK(finish_echo(service, kept(order[i])));
        is_echo(completes(client, order[i], SUMRDMA_OK), SIZE);
    }
}

/* A queue pair in the error state answers nothing, and nobody tells the client. */
TEST(on_roce_a_dead_server_is_found_long_before_the_deadline)
{
    struct plain listener, server;
    sumrdma_client *client = new_client(OPTIONS(.timeout_ms = 1000));
    OK(sumrdma_submit_connect(client, at_port(plain_listen(&listener, host, 0)), 0));
    poll_until_heard(client, &listener);
    plain_request(&listener, &server);
    plain_receive(&server, 32768, 4);
    plain_accept(&server, TERMS, 32);
    completes(client, 0, SUMRDMA_OK);
    OK(sumrdma_set_deadline(client, FOREVER));
    OK(submit_filled(client, ECHO, 8, 1));
    EQUAL(plain_await_message(&server).status, IBV_WC_SUCCESS);
    stays_quiet(client, 100);
    CHECK(!ibv_modify_qp(server.id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    completes(client, 1, SUMRDMA_TIMEOUT);
    plain_close(&server);
    plain_close(&listener);
}

static void *serve_two_sums_late(void *listener)
{
    for (int i = 0; i < 2; i++)
        classic_serve(listener, LATE, (uint32_t[2]){0});
    return NULL;
}

/* The classic server ends this process if an exchange is cut short. */
TEST(on_roce_a_miss_spares_a_classic_server)
{
    struct plain listener;
    int port = plain_listen(&listener, host, 0);
    pthread_t server = spawn(serve_two_sums_late, &listener);
    sumrdma_client *client = connected_with_deadline(at_port(port), NULL, 50);
    EQUAL(sumrdma_reserve(client, 8, 4, &(void *){NULL}), SUMRDMA_CLASSIC_SERVER);
    EQUAL(sumrdma_add(client, 1, 2, &(uint32_t){0}), SUMRDMA_DEADLINE);
    OK(sumrdma_set_deadline(client, FOREVER));
    adds(client);
    OK(sumrdma_client_close(client));
    pthread_join(server, NULL);
    plain_close(&listener);
}
