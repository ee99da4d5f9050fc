/* Callers' mistakes. Each gets a result. */
#include "harness.h"

static void every_call_fails(sumrdma_client *client, sumrdma_server *server, int expected)
{
    uint32_t number = 0;
    sumrdma_counters counters = {.size = sizeof counters};
    sumrdma_ticket ticket = {.serial = 0};
    sumrdma_segment segment = {0, &number, 1};
    int results[] = {
        sumrdma_connect(client, host), sumrdma_add(client, 1, 2, &number),
        sumrdma_add_many(client, &number, &number, 1, &number), sumrdma_call(client, 1, NULL, 0, NULL, 0, NULL),
        sumrdma_submit_connect(client, host, 0), sumrdma_submit(client, 1, NULL, 0, 0, 0),
        sumrdma_submit_disconnect(client, 0), sumrdma_client_poll(client, NULL, 0, &(size_t){0}),
        sumrdma_client_counters(client, &counters), sumrdma_client_close(client),
        sumrdma_set_deadline(client, 1), sumrdma_cancel(client, 0), sumrdma_flush(client),
        sumrdma_reserve(client, 8, 8, &(void *){NULL}), sumrdma_commit(client, 1, 0, 0),
        sumrdma_keep(server, &(sumrdma_request){.method = 1}), sumrdma_wanted(server, ticket),
        sumrdma_finish(server, ticket, 0, 0), sumrdma_server_drain(server, 0),
        sumrdma_listen(server, ":0"), sumrdma_serve(server), sumrdma_server_stop(server), sumrdma_server_poll(server),
        sumrdma_reply(server, ticket, 0, NULL, 0), sumrdma_disconnect(server, (sumrdma_connection){0}),
        sumrdma_on_sum(server, NULL, NULL), sumrdma_on_call(server, NULL, NULL), sumrdma_on_connection(server, NULL, NULL),
        sumrdma_client_register(client, &number, 1, SUMRDMA_READABLE), sumrdma_on_moved(server, NULL, NULL),
        sumrdma_server_register(server, &number, 1, SUMRDMA_READABLE), sumrdma_listen_shared(server, server),
        sumrdma_submit_lending(client, 1, NULL, 0, &number, 1, 0, 0),
        sumrdma_call_lending(client, 1, NULL, 0, &number, 1, NULL, 0, NULL),
        sumrdma_pull(server, ticket, 0, &number, 1, 0), sumrdma_pullv(server, ticket, &segment, 1, 0),
        sumrdma_push(server, ticket, 0, &number, 1, 0), sumrdma_pushv(server, ticket, &segment, 1, 0),
        sumrdma_pool_add((void *)client, &number, 1, SUMRDMA_READABLE), sumrdma_pool_remove((void *)client, &number),
        sumrdma_pool_close((void *)server), sumrdma_server_counters(server, &counters), sumrdma_server_close(server)};
    for (size_t i = 0; i < LENGTH(results); i++)
        EQUAL(results[i], expected);
    CHECK(sumrdma_client_fd(client) == -1 && sumrdma_server_fd(server) == -1);
    CHECK(!sumrdma_message_size(client) && !sumrdma_reply_size(client) && !*sumrdma_server_address(server));
    SAYS(sumrdma_client_error(client), "_init");
    SAYS(sumrdma_server_error(server), "_init");
}

TEST(null_closed_and_swapped_objects)
{
    sumrdma_client *client = new_client(NULL);
    sumrdma_server *server = new_server(NULL);
    every_call_fails(NULL, NULL, SUMRDMA_BAD_ARGUMENT);
    every_call_fails((void *)server, (void *)client, SUMRDMA_WRONG_STATE);
    OK(sumrdma_client_close(client));
    OK(sumrdma_server_close(server));
    every_call_fails(client, server, SUMRDMA_WRONG_STATE);
}

TEST(null_and_absurd_arguments)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, NULL);
    sumrdma_server *server = new_server(NULL);
    uint32_t n[2] = {0};
    int results[] = {
        sumrdma_connect(client, NULL), sumrdma_submit_connect(client, NULL, 0), sumrdma_add(client, 1, 2, NULL),
        sumrdma_add_many(client, NULL, n, 1, n), sumrdma_add_many(client, n, NULL, 1, n),
        sumrdma_add_many(client, n, n, 1, NULL), sumrdma_add_many(client, n, n, -1, n),
        sumrdma_add_many(client, (void *)((char *)n + 1), n, 1, n),
        sumrdma_call(client, ECHO, NULL, 1, NULL, 0, NULL), sumrdma_call(client, ECHO, n, 1, NULL, 1, NULL),
        sumrdma_call(client, ECHO, n, -1, NULL, 0, NULL), sumrdma_call(client, 65537, n, 1, n, 1, NULL),
        sumrdma_call(client, SUMRDMA_SUM, n, 7, n, 4, NULL), sumrdma_submit(client, SUMRDMA_SUM, n, 8, 3, 0),
        sumrdma_submit(client, ECHO, NULL, 1, 0, 0), sumrdma_client_poll(client, NULL, 1, &(size_t){0}),
        sumrdma_client_poll(client, NULL, 0, NULL), sumrdma_client_counters(client, NULL),
        sumrdma_client_counters(client, &(sumrdma_counters){0}), sumrdma_listen(server, NULL),
        sumrdma_reply(server, (sumrdma_ticket){.serial = 0}, 0, NULL, 1), sumrdma_server_counters(server, NULL),
        sumrdma_reserve(client, 8, 8, NULL), sumrdma_keep(server, NULL)};
    for (size_t i = 0; i < LENGTH(results); i++)
        EQUAL(results[i], SUMRDMA_BAD_ARGUMENT);
    adds(client);
}

TEST(forged_tickets_are_refused)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, NULL);
    OK(sumrdma_submit(client, DEFER, NULL, 0, 64, 0));
    adds(client);
    suspend(service);
    for (size_t bit = 0; bit < 8 * sizeof(sumrdma_ticket); bit++) {
        sumrdma_ticket ticket = service->tickets[0];
        ((uint8_t *)&ticket)[bit / 8] ^= 1 << bit % 8;
        EQUAL(sumrdma_reply(service->server, ticket, 0, "x", 1), SUMRDMA_GONE);
    }
    OK(sumrdma_reply(service->server, service->tickets[0], 0, "x", 1));
}

TEST(bad_addresses_give_one_line)
{
    sumrdma_client *client = new_client(NULL);
    char long_name[1000] = "";
    memset(long_name, 'x', sizeof long_name - 1);
    const char *bad[] = {"", ":1", "h:", "h:65536", "h:-1", "h:1x", "[::1", "[::1]1", "[]", "a b", "a\nb", "%s%n:x", "\xff", at_port(0), long_name};
    for (size_t i = 0; i < LENGTH(bad); i++) {
        EQUAL(sumrdma_connect(client, bad[i]), SUMRDMA_BAD_ADDRESS);
        SAYS(sumrdma_client_error(client), "; ");
        CHECK(!strchr(sumrdma_client_error(client), '\n'));
    }
}

TEST(short_memory_is_refused_and_the_constants_suffice)
{
    size_t client = sumrdma_client_bytes(NULL), server = sumrdma_server_bytes(NULL);
    CHECK(client <= SUMRDMA_CLIENT_BYTES && server <= SUMRDMA_SERVER_BYTES);
    char *memory = malloc(server);
    CHECK(!sumrdma_client_init(NULL, client, NULL) && errno == ENOMEM);
    CHECK(!sumrdma_client_init(memory, client - 1, NULL) && errno == ENOMEM);
    CHECK(!sumrdma_server_init(memory, server - 1, NULL) && errno == ENOMEM);
    memset(memory, 0x5a, server);
    sumrdma_server *made = sumrdma_server_init(memory, server, NULL);
    size_t touched = 0;
    for (size_t i = 0; i < server; i++)
        touched += memory[i] != 0x5a;
    CHECK(made && touched < 16384);
    OK(sumrdma_server_close(made));
    free(memory);
}

TEST(options_and_counters_may_be_smaller_or_larger_but_not_absurd)
{
    static char memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_options *absurd[] = {
        &(sumrdma_options){0}, &(sumrdma_options){.size = -1}, &(sumrdma_options){.size = 9},
        OPTIONS(.clients = 65536), OPTIONS(.frames = 129), OPTIONS(.message_size = 7), OPTIONS(.message_size = (8 << 20) + 1),
        OPTIONS(.spin_us = -2), OPTIONS(.tos = 256), OPTIONS(.ack_timeout = 32), OPTIONS(.source = "a b"),
        OPTIONS(.reply_size = 7), OPTIONS(.reply_size = (8 << 20) + 1), OPTIONS(.in_place = 2)};
    for (size_t i = 0; i < LENGTH(absurd); i++) {
        CHECK(!sumrdma_client_bytes(absurd[i]) && !sumrdma_server_bytes(absurd[i]));
        CHECK(!sumrdma_client_init(memory, sizeof memory, absurd[i]) && errno == EINVAL);
    }
    struct { size_t size; uint32_t clients, frames; } older = {sizeof older, 0, 2};
    struct { sumrdma_options known; uint64_t later; } newer = {{.size = sizeof newer, .frames = 2}, 0};
    EQUAL(sumrdma_client_bytes((void *)&older), sumrdma_client_bytes(OPTIONS(.frames = 2)));
    EQUAL(sumrdma_client_bytes(&newer.known), sumrdma_client_bytes(OPTIONS(.frames = 2)));
    newer.later = 1;
    EQUAL(sumrdma_client_bytes(&newer.known), 0);

    sumrdma_client *client = connected(start_service(NULL)->address, NULL);
    struct { size_t size; uint64_t requests; } few = {sizeof few, 9};
    struct { sumrdma_counters known; uint64_t later; } many = {{.size = sizeof many}, 9};
    adds(client);
    OK(sumrdma_client_counters(client, (void *)&few));
    OK(sumrdma_client_counters(client, &many.known));
    CHECK(few.requests == 1 && many.known.size == sizeof many && many.known.connections == 1 && many.later == 0);
}

TEST(calls_in_the_wrong_state)
{
    struct service *service = new_service(NULL);
    sumrdma_client *client = new_client(NULL);
    uint32_t sum;
    EQUAL(sumrdma_serve(new_server(NULL)), SUMRDMA_WRONG_STATE);
    EQUAL(sumrdma_listen(service->server, ":0"), SUMRDMA_WRONG_STATE);
    EQUAL(sumrdma_add(client, 1, 2, &sum), SUMRDMA_WRONG_STATE);
    SAYS(sumrdma_client_error(client), "connect first");
    OK(sumrdma_submit_connect(client, service->address, 0));
    EQUAL(sumrdma_add(client, 1, 2, &sum), SUMRDMA_WRONG_STATE);
    EQUAL(sumrdma_connect(client, service->address), SUMRDMA_WRONG_STATE);
    resume(service);
    OK(next_completion(client).result);
    OK(sumrdma_submit_disconnect(client, 0));
    EQUAL(sumrdma_submit_disconnect(client, 0), SUMRDMA_WRONG_STATE);
    EQUAL(sumrdma_connect(client, service->address), SUMRDMA_WRONG_STATE);
    OK(next_completion(client).result);
    OK(sumrdma_connect(client, service->address));
    adds(client);
}

static int meddle(void *server, sumrdma_request *request)
{
    sumrdma_counters counters = {.size = sizeof counters};
    (void)request;
    EQUAL(sumrdma_server_close(server), SUMRDMA_WRONG_STATE);
    EQUAL(sumrdma_serve(server), SUMRDMA_WRONG_STATE);
    EQUAL(sumrdma_server_poll(server), SUMRDMA_WRONG_STATE);
    EQUAL(sumrdma_listen(server, ":0"), SUMRDMA_WRONG_STATE);
    SAYS(sumrdma_server_error(server), "callback");
    OK(sumrdma_server_counters(server, &counters));
    OK(sumrdma_on_call(server, NULL, NULL));
    return 1000 + counters.requests;
}

TEST(calls_from_inside_a_callback)
{
    struct service *service = new_service(NULL);
    OK(sumrdma_on_call(service->server, meddle, service->server));
    resume(service);
    sumrdma_client *client = connected(service->address, NULL);
    EQUAL(sumrdma_call(client, 1, NULL, 0, NULL, 0, NULL), 1001);
    EQUAL(sumrdma_call(client, 1, NULL, 0, NULL, 0, NULL), SUMRDMA_UNKNOWN_METHOD);
}

TEST(every_result_has_a_line_of_its_own)
{
    const char *unknown = sumrdma_result_text(-1), *handlers = sumrdma_result_text(SUMRDMA_HANDLER_ERROR);
    for (int result = SUMRDMA_OK; result <= SUMRDMA_CANNOT_LEND; result++) {
        const char *text = sumrdma_result_text(result);
        CHECK(*text && !strchr(text, '\n') && strcmp(text, unknown) && strcmp(text, handlers));
        for (int earlier = 0; earlier < result; earlier++)
            CHECK(strcmp(text, sumrdma_result_text(earlier)));
    }
    SAYS(sumrdma_result_text(SUMRDMA_DEADLINE), "deadline");
    SAYS(sumrdma_result_text(SUMRDMA_CANCELLED), "cancelled");
    SAYS(sumrdma_result_text(SUMRDMA_NOT_SERVED), "has not served");
    SAYS(handlers, "handler");
    CHECK(sumrdma_result_text(65535) == handlers);
    int others[] = {SUMRDMA_CANNOT_LEND + 1, 255, 65536, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < LENGTH(others); i++)
        CHECK(sumrdma_result_text(others[i]) == unknown);
}

TEST(the_initializer_gives_the_defaults)
{
    sumrdma_options options = SUMRDMA_OPTIONS_INIT;
    EQUAL(options.size, sizeof options);
    EQUAL(sumrdma_client_bytes(&options), sumrdma_client_bytes(NULL));
    EQUAL(sumrdma_server_bytes(&options), sumrdma_server_bytes(NULL));
}
