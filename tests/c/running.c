/* Running a server: admission, events, counters, addresses and stopping. */
#include "harness.h"

TEST(the_callback_admits_refuses_and_reports)
{
    struct service *service = start_service(OPTIONS(.clients = 1));
    sumrdma_client *client = new_client(NULL), *second = new_client(NULL);
    service->refusing = 1;
    EQUAL(sumrdma_connect(client, service->address), SUMRDMA_REFUSED);
    CHECK(!strcmp(service->last_address, host));
    service->refusing = 0;
    OK(sumrdma_connect(client, service->address));
    EQUAL(sumrdma_connect(second, service->address), SUMRDMA_SERVER_FULL);
    SAYS(sumrdma_client_error(second), "server full");
    suspend(service);
    OK(sumrdma_server_close(service->server));
    int expected[] = {[SUMRDMA_EVENT_ADMIT] = 2, [SUMRDMA_EVENT_CONNECTED] = 1, [SUMRDMA_EVENT_REFUSED] = 2, [SUMRDMA_EVENT_DISCONNECTED] = 1};
    for (int kind = 0; kind < 4; kind++)
        EQUAL(service->events[kind], expected[kind]);
}

TEST(a_handler_knows_its_caller_and_can_drop_any)
{
    struct service *service = start_service(OPTIONS(.clients = 2));
    sumrdma_client *first = connected(service->address, NULL), *second = connected(service->address, NULL);
    sumrdma_connection one, two, again;
    OK(sumrdma_call(first, WHO, NULL, 0, &one, sizeof one, NULL));
    OK(sumrdma_call(second, WHO, NULL, 0, &two, sizeof two, NULL));
    CHECK(one.slot + two.slot == 1);
    OK(sumrdma_call(second, DROP, &one, sizeof one, NULL, 0, NULL));
    dropped(service, 1, SUMRDMA_DISCONNECTED, "this end");
    CHECK(sumrdma_call(first, WHO, NULL, 0, &again, sizeof again, NULL));
    OK(sumrdma_connect(first, service->address));
    OK(sumrdma_call(first, WHO, NULL, 0, &again, sizeof again, NULL));
    CHECK(again.slot == one.slot && again.generation != one.generation);
    EQUAL(sumrdma_call(second, DROP, &one, sizeof one, NULL, 0, NULL), SUMRDMA_HANDLER_ERROR);
    OK(sumrdma_call(second, DROP, &two, sizeof two, NULL, 0, NULL));
    EQUAL(sumrdma_call(second, WHO, NULL, 0, &again, sizeof again, NULL), SUMRDMA_DISCONNECTED);
    adds(first);
}

TEST(counters_count)
{
    struct service *service = start_service(OPTIONS(.clients = 1));
    sumrdma_client *client = connected(service->address, NULL), *refused = new_client(NULL);
    adds(client);
    EQUAL(sumrdma_call(client, 999, "123456789", 9, NULL, 0, NULL), SUMRDMA_UNKNOWN_METHOD);
    EQUAL(sumrdma_connect(refused, service->address), SUMRDMA_SERVER_FULL);
    suspend(service);
    sumrdma_counters got = {.size = sizeof got};
    sumrdma_counters wanted = {sizeof got, 2, 1, 2, 24 + 32, 24 + 16, 1, 0, 0};
    OK(sumrdma_client_counters(client, &got));
    CHECK(!memcmp(&got, &wanted, sizeof got));
    wanted = (sumrdma_counters){sizeof got, 2, 1, 2, 24 + 16, 24 + 32, 1, 0, 1};
    OK(sumrdma_server_counters(service->server, &got));
    CHECK(!memcmp(&got, &wanted, sizeof got));
    OK(sumrdma_client_counters(refused, &got));
    CHECK(got.connections == 0 && got.connection_errors == 1);
}

TEST(a_port_in_use_and_one_without_a_listener_are_told_apart)
{
    struct service *service = new_service(NULL);
    sumrdma_server *second = new_server(NULL);
    CHECK(atoi(strrchr(service->address, ':') + 1) > 0);
    EQUAL(sumrdma_listen(second, service->address), SUMRDMA_PORT_IN_USE);
    EQUAL(sumrdma_listen(second, strrchr(service->address, ':')), SUMRDMA_PORT_IN_USE);
    OK(sumrdma_server_close(service->server));
    EQUAL(sumrdma_connect(new_client(NULL), service->address), SUMRDMA_NOT_LISTENING);
    OK(sumrdma_listen(second, service->address));
}

TEST(a_stop_before_serving_is_remembered_once)
{
    struct service *service = new_service(NULL);
    OK(sumrdma_server_stop(service->server));
    OK(sumrdma_server_poll(service->server));
    OK(sumrdma_serve(service->server));
    resume(service);
    adds(connected(service->address, NULL));
}

TEST(an_idle_client_stays_and_a_silent_classic_one_goes)
{
    struct service *service = start_service(OPTIONS(.timeout_ms = 400));
    sumrdma_client *idle = connected(service->address, NULL);
    struct plain silent;
    CHECK(plain_connect(&silent, service->address, NULL, 0));
    dropped(service, 1, SUMRDMA_TIMEOUT, "no answer");
    sleep(2);
    adds(idle);
    EQUAL(service->events[SUMRDMA_EVENT_DISCONNECTED], 1);
    plain_close(&silent);
}

TEST(every_way_of_waiting_works)
{
    int32_t spins[] = {SUMRDMA_SPIN_NEVER, 1, 5000, SUMRDMA_SPIN_ALWAYS};
    for (size_t i = 0; i < LENGTH(spins); i++) {
        struct service *service = start_service(OPTIONS(.spin_us = spins[i]));
        sumrdma_client *client = connected(service->address, OPTIONS(.spin_us = spins[i]));
        for (int n = 0; n < 20; n++)
            adds(client);
        suspend(service);
    }
}

static int port_being_admitted;
static atomic_int verdicts;

/* A program can so carry what it has learnt at ADMIT to CONNECTED in one variable. The third is refused.
 * If that one has just asked again, it comes once more, and may have left before it is accepted. */
static int expect_pairs(void *userdata, const sumrdma_event *event)
{
    (void)userdata;
    if (event->kind == SUMRDMA_EVENT_ADMIT) {
        EQUAL(port_being_admitted, 0);
        port_being_admitted = event->port;
        return verdicts == 2;
    }
    if (event->kind == SUMRDMA_EVENT_DISCONNECTED) {
        EQUAL(port_being_admitted, 0);
        return 0;
    }
    EQUAL(event->port, port_being_admitted);
    if (verdicts == 2)
        CHECK(event->kind == SUMRDMA_EVENT_REFUSED && event->result == SUMRDMA_REFUSED);
    else
        CHECK(event->kind == SUMRDMA_EVENT_CONNECTED || event->result == SUMRDMA_DISCONNECTED);
    port_being_admitted = 0;
    verdicts++;
    return 0;
}

TEST(in_a_burst_of_connects_each_admission_is_directly_followed_by_its_outcome)
{
    struct service *service = new_service(NULL);
    OK(sumrdma_on_connection(service->server, expect_pairs, NULL));
    sumrdma_client *clients[6];
    for (size_t i = 0; i < LENGTH(clients); i++) {
        clients[i] = new_client(OPTIONS(.timeout_ms = 30000));
        OK(sumrdma_submit_connect(clients[i], service->address, i));
        stays_quiet(clients[i], 100);
    }
    resume(service);
    int refused = 0;
    for (size_t i = 0; i < LENGTH(clients); i++) {
        int result = next_completion(clients[i]).result;
        CHECK(result == SUMRDMA_OK || result == SUMRDMA_REFUSED);
        refused += result == SUMRDMA_REFUSED;
    }
    EQUAL(refused, 1);
    EVENTUALLY(verdicts >= (int)LENGTH(clients));
}
