/* The library against classic servers, which end the test if it harms them. */
#include "harness.h"
#include <endian.h>

static struct plain listener;
static enum classic_kind kind;
static uint32_t served[32][2];
static pthread_t thread;

static void *serve(void *sums)
{
    for (size_t i = 0; i < (size_t)sums; i++)
        classic_serve(&listener, kind, served[i]);
    plain_close(&listener);
    return NULL;
}

static const char *start(enum classic_kind wanted, size_t sums)
{
    int port = plain_listen(&listener, host, 0);
    kind = wanted;
    thread = spawn(serve, (void *)sums);
    return at_port(port);
}

static void finish(sumrdma_client *client)
{
    OK(sumrdma_client_close(client));
    pthread_join(thread, NULL);
}

TEST(a_call_is_refused_and_every_kind_of_sum_works)
{
    sumrdma_client *client = connected(start(ORIGINAL, 22), NULL);
    EQUAL(sumrdma_message_size(client), 0);
    EQUAL(sumrdma_call(client, ECHO, "x", 1, NULL, 0, NULL), SUMRDMA_CLASSIC_SERVER);
    uint32_t a[20], sums[20];
    for (uint32_t i = 0; i < 20; i++)
        a[i] = i << 28 | i;
    OK(sumrdma_add_many(client, a, a, 20, sums));
    for (uint32_t i = 0; i < 20; i++)
        EQUAL(sums[i], 2 * a[i]);
    OK(sumrdma_submit(client, SUMRDMA_SUM, (uint32_t[]){htole32(3), htole32(4)}, 8, 4, 9));
    adds(client);
    sumrdma_completion done = next_completion(client);
    CHECK(!done.result && done.tag == 9 && le32toh(*(const uint32_t *)done.reply) == 7);
    finish(client);
}

TEST(a_tutorial_server_keeps_the_high_byte_of_b)
{
    sumrdma_client *client = connected(start(TUTORIAL, 1), NULL);
    uint32_t sum;
    OK(sumrdma_add(client, 1, 0x12345678, &sum));
    EQUAL(sum, 0x12345679);
    finish(client);
}

TEST(on_roce_a_late_receive_is_waited_for)
{
    sumrdma_client *client = connected(start(LATE, 2), NULL);
    adds(client), adds(client);
    finish(client);
}

TEST(an_unused_connection_gets_zeros_before_it_closes)
{
    const char *address = start(ORIGINAL, 3);
    memset(served, 1, sizeof served);
    OK(sumrdma_client_close(connected(address, NULL)));
    sumrdma_client *client = connected(address, NULL);
    OK(sumrdma_submit_disconnect(client, 0));
    OK(next_completion(client).result);
    OK(sumrdma_connect(client, address));
    adds(client);
    finish(client);
    CHECK(!(served[0][0] | served[0][1] | served[1][0] | served[1][1]));
}

TEST(a_close_finishes_a_connect_that_the_server_has_seen)
{
    int port = plain_listen(&listener, host, 0);
    sumrdma_client *client = new_client(NULL);
    OK(sumrdma_submit_connect(client, at_port(port), 0));
    poll_until_heard(client, &listener);
    thread = spawn(serve, (void *)1);
    finish(client);
}

TEST(a_classic_client_of_either_kind_is_served)
{
    const char *address = start_service(NULL)->address;
    EQUAL(classic_add(address, ORIGINAL, 0xfffffffe, 0x01020304), 0x01020302);
    EQUAL(classic_add(address, TUTORIAL, 0xfffffffe, 0x01020304), 0x01020302);
}
