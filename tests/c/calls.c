/* Sums and calls: sizes, failures of one request, deferred answers and the window. */
#include "harness.h"
#include <endian.h>

static void echoes(sumrdma_client *client, size_t size)
{
    uint8_t *request = malloc(size + 1), *reply = malloc(size + 1);
    size_t got = -1;
    for (size_t i = 0; i < size; i++)
        request[i] = i * 7 + size + (i >> 8);
    OK(sumrdma_call(client, ECHO, request, size, reply, size, &got));
    CHECK(got == size && !memcmp(request, reply, size));
    free(request), free(reply);
}

TEST(sums_wrap_on_one_connection)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, NULL);
    uint32_t sum;
    OK(sumrdma_add(client, 0xffffffff, 2, &sum));
    EQUAL(sum, 1);
    for (int i = 0; i < 100; i++)
        adds(client);
    EQUAL(service->events[SUMRDMA_EVENT_CONNECTED], 1);
    EQUAL(service->sums, 101);
}

TEST(add_many_takes_any_length_and_works_in_place)
{
    sumrdma_client *client = connected(start_service(NULL)->address, NULL);
    static uint32_t a[10001], b[10001];
    OK(sumrdma_add_many(client, NULL, NULL, 0, NULL));
    size_t lengths[] = {1, 511, 512, 513, 2560, 10000};
    for (size_t n = 0; n < LENGTH(lengths); n++) {
        for (uint32_t i = 0; i < LENGTH(a); i++)
            a[i] = i, b[i] = ~0u - 3 * i;
        OK(sumrdma_add_many(client, a, b, lengths[n], a));
        for (uint32_t i = 0; i <= lengths[n]; i++)
            EQUAL(a[i], i < lengths[n] ? ~0u - 2 * i : i);
    }
}

TEST(sizes_run_from_nothing_to_a_mebibyte)
{
    sumrdma_options *options = OPTIONS(.clients = 1, .frames = 1, .message_size = 1 << 20, .timeout_ms = 30000);
    sumrdma_client *client = connected(start_service(options)->address, options);
    size_t sizes[] = {0, 1, 7, 8, 9, 48, 49, 4096, (1 << 20) - 1, 1 << 20};
    for (size_t i = 0; i < LENGTH(sizes); i++)
        echoes(client, sizes[i]);
}

TEST(unlike_ends_agree_on_the_smaller_sizes)
{
    const char *address = start_service(OPTIONS(.frames = 3, .message_size = 1001))->address;
    struct { uint32_t frames, size, agreed; } cases[] = {{1, 8, 8}, {32, 9000, 1001}, {2, 999, 999}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        sumrdma_client *client = connected(address, OPTIONS(.frames = cases[i].frames, .message_size = cases[i].size));
        static char bytes[1002];
        EQUAL(sumrdma_message_size(client), cases[i].agreed);
        echoes(client, cases[i].agreed);
        EQUAL(sumrdma_call(client, ECHO, bytes, cases[i].agreed + 1, NULL, 0, NULL), SUMRDMA_REQUEST_TOO_BIG);
        size_t window = 0;
        while (!sumrdma_submit(client, ECHO, bytes, cases[i].agreed, cases[i].agreed, 0))
            window++;
        EQUAL(window, cases[i].frames < 3 ? cases[i].frames : 3);
    }
}

TEST(a_failed_request_leaves_the_connection_alive)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, NULL);
    char big[4097] = "", reply[8] = "before";
    size_t size = 77;
    EQUAL(sumrdma_call(client, ECHO, big, 4097, reply, 8, &size), SUMRDMA_REQUEST_TOO_BIG);
    SAYS(sumrdma_client_error(client), "4096");
    EQUAL(sumrdma_call(client, ECHO, big, 9, reply, 8, &size), SUMRDMA_REPLY_TOO_BIG);
    EQUAL(sumrdma_call(client, 999, big, 1, reply, 8, &size), SUMRDMA_UNKNOWN_METHOD);
    CHECK(size == 77 && !strcmp(reply, "before"));
    int returned[] = {300, 65535, -1, SUMRDMA_TIMEOUT, 65536}, seen[] = {300, 65535, 256, 256, 256};
    for (size_t i = 0; i < LENGTH(seen); i++) {
        EQUAL(sumrdma_call(client, FAIL_WITH, &returned[i], sizeof(int), reply, 8, &size), seen[i]);
        CHECK(size == 3 && !memcmp(reply, "why", 3));
    }
    adds(client);
    EQUAL(service->events[SUMRDMA_EVENT_DISCONNECTED], 0);
}

TEST(a_deferred_request_holds_up_only_its_frame)
{
    struct service *service = start_service(NULL);
    sumrdma_client *client = connected(service->address, NULL), *other = connected(service->address, NULL);
    OK(sumrdma_submit(client, DEFER, NULL, 0, 100, 0));
    OK(sumrdma_submit(client, ECHO, "between", 7, 7, 1));
    OK(sumrdma_submit(client, DEFER, NULL, 0, 4, 2));
    OK(sumrdma_submit(client, DEFER, NULL, 0, 5, 3));
    adds(client), adds(other);
    EQUAL(service->kept, 3);
    OK(sumrdma_call(other, RELEASE, "later", 5, NULL, 0, NULL));
    const char *replies[] = {"later", "between", "", "later"};
    for (uint64_t tag = 0; tag < 4; tag++) {
        sumrdma_completion done = next_completion(client);
        CHECK(done.tag == tag && done.result == (tag == 2 ? SUMRDMA_REPLY_TOO_BIG : SUMRDMA_OK));
        CHECK(done.reply_size == strlen(replies[tag]) && !memcmp(done.reply, replies[tag], done.reply_size));
    }
}

static void reply_to_all(void *userdata, sumrdma_connection connection, uint32_t a, uint32_t b)
{
    struct service *service = userdata;
    (void)connection, (void)a, (void)b;
    while (service->kept)
        OK(sumrdma_reply(service->server, service->tickets[--service->kept], 0, "now", 3));
}

TEST(the_sum_callback_can_answer_a_request_of_its_own_frame)
{
    struct service *service = new_service(NULL);
    OK(sumrdma_on_sum(service->server, reply_to_all, service));
    resume(service);
    sumrdma_client *client = connected(service->address, NULL);
    OK(sumrdma_submit(client, DEFER, NULL, 0, 64, 0));
    OK(sumrdma_submit(client, SUMRDMA_SUM, "\1\0\0\0\2\0\0", 8, 4, 1));
    sumrdma_completion done = next_completion(client);
    CHECK(!done.result && done.reply_size == 3 && !memcmp(done.reply, "now", 3));
    EQUAL(*(const uint8_t *)next_completion(client).reply, 3);
}

TEST(a_second_reply_and_a_reply_to_a_gone_client_are_refused)
{
    struct service *service = start_service(OPTIONS(.clients = 1));
    sumrdma_client *client = connected(service->address, NULL);
    for (int i = 0; i < 2; i++) {
        OK(sumrdma_submit(client, DEFER, NULL, 0, 8, i));
        adds(client);
    }
    suspend(service);
    OK(sumrdma_reply(service->server, service->tickets[0], 400, "a", 1));
    EQUAL(sumrdma_reply(service->server, service->tickets[0], 0, "b", 1), SUMRDMA_GONE);
    EQUAL(next_completion(client).result, 400);
    resume(service);
    OK(sumrdma_client_close(client));
    dropped(service, 1, SUMRDMA_DISCONNECTED, "closed");

    /* The next client has the same slot, and requests in the same places. */
    client = connected(service->address, NULL);
    for (int i = 0; i < 2; i++) {
        OK(sumrdma_submit(client, DEFER, NULL, 0, 8, i));
        adds(client);
    }
    suspend(service);
    EQUAL(sumrdma_reply(service->server, service->tickets[1], 0, "c", 1), SUMRDMA_GONE);
    OK(sumrdma_reply(service->server, service->tickets[3], 0, "d", 1));
    sumrdma_completion done = next_completion(client);
    CHECK(done.tag == 1 && *(const char *)done.reply == 'd');
}

TEST(a_full_window_says_again_and_blocking_calls_still_pass)
{
    sumrdma_client *client = connected(start_service(NULL)->address, NULL);
    uint32_t count = 0;
    int result;
    while (!(result = sumrdma_submit(client, SUMRDMA_SUM, (uint32_t[]){htole32(count), htole32(5)}, 8, 4, count)))
        count++;
    EQUAL(result, SUMRDMA_AGAIN);
    sumrdma_counters counters = {.size = sizeof counters};
    OK(sumrdma_client_counters(client, &counters));
    CHECK(count == 4 * 512 && counters.frames == 4);
    adds(client), echoes(client, 4096);
    for (uint32_t i = 0; i < count; i++) {
        sumrdma_completion done = next_completion(client);
        CHECK(!done.result && done.tag == i && done.reply_size == 4);
        EQUAL(le32toh(*(const uint32_t *)done.reply), i + 5);
    }
}

TEST(a_reply_can_be_the_next_request)
{
    sumrdma_client *client = connected(start_service(NULL)->address, NULL);
    sumrdma_completion done = {.reply = "pass it on", .reply_size = 10};
    for (int i = 0; i < 20; i++) {
        OK(sumrdma_submit(client, ECHO, done.reply, done.reply_size, 4096, 0));
        done = next_completion(client);
    }
    CHECK(done.reply_size == 10 && !memcmp(done.reply, "pass it on", 10));
}
