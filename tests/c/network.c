/* A bad network between two guests. */
#include "peer.h"

TEST(an_address_that_resolves_only_on_a_later_try)
{
    on_peer("(sleep 3.5; ip addr add 192.0.2.22/24 dev eth0) &");
    adds(connected("192.0.2.22", PATIENT));
}

TEST(a_route_that_appears_only_later)
{
    shell("ip route add unreachable 192.0.2.2/32; (sleep 1.5; ip route del unreachable 192.0.2.2/32) &");
    adds(connected(host, PATIENT));
}

TEST(a_host_that_is_not_there)
{
    /* The server's kernel must look us up as a neighbour. If the answer comes too soon, it waits a whole second. */
    sumrdma_client *client = new_client(OPTIONS(.timeout_ms = 3000));
    EQUAL(sumrdma_connect(client, "192.0.2.99"), SUMRDMA_UNREACHABLE);
    OK(sumrdma_connect(client, "2001:db8::2"));
    adds(client);
}

TEST(loss_delay_and_reordering)
{
    enum { SUMS = 200, MANY = 2048 };
    static uint32_t a[MANY], sums[MANY];
    sumrdma_client *client = connected(host, PATIENT);
    on_both("tc qdisc replace dev eth0 root netem loss 5% delay 2ms 1ms reorder 10%");
    for (int i = 0; i < SUMS; i++)
        adds(client);
    for (uint32_t i = 0; i < MANY; i++)
        a[i] = i;
    int result = sumrdma_add_many(client, a, a, MANY, sums);
    on_both("tc qdisc del dev eth0 root");
    OK(result);
    for (uint32_t i = 0; i < MANY; i++)
        EQUAL(sums[i], 2 * i);
}

#define OUTAGE "tc qdisc replace dev eth0 root netem loss 100%; (sleep 2; tc qdisc del dev eth0 root) &"

/* First the request is lost, and then the reply. */
TEST(an_outage_of_two_seconds_ends_no_connection)
{
    sumrdma_client *busy = connected(host, NULL), *idle = connected(host, NULL);
    for (int is_far = 0; is_far < 2; is_far++) {
        (is_far ? on_peer : shell)(OUTAGE);
        double start = seconds();
        adds(busy);
        CHECK(seconds() - start > 1);
    }
    adds(idle);
}

TEST(a_long_outage_ends_in_a_timeout)
{
    sumrdma_client *client = connected(host, OPTIONS(.timeout_ms = 6000));
    shell("tc qdisc replace dev eth0 root netem loss 100%");
    int result = sumrdma_add(client, 1, 2, &(uint32_t){0});
    shell("tc qdisc del dev eth0 root");
    EQUAL(result, SUMRDMA_TIMEOUT);
    SAYS(sumrdma_client_error(client), "on rxe0: ");
    OK(sumrdma_connect(client, host));
    adds(client);
}

TEST(a_slow_link_is_not_blamed_on_the_handler)
{
    static uint32_t numbers[512];
    for (size_t count = 1; count <= LENGTH(numbers); count *= LENGTH(numbers)) {
        sumrdma_client *client = connected(host, OPTIONS(.timeout_ms = 1000, .ack_timeout = 21));
        shell("tc qdisc replace dev eth0 root netem delay 10s");
        int result = sumrdma_add_many(client, numbers, numbers, count, numbers);
        shell("tc qdisc del dev eth0 root");
        EQUAL(result, SUMRDMA_TIMEOUT);
        SAYS(sumrdma_client_error(client), "did not reach");
        SAYS_NOT(sumrdma_client_error(client), "handler");
    }
}

/* The window takes this link longer than the device waits before it sends it again, so a pair that is left
 * running always has a packet in the queue. Soft-RoCE waits 50 s for such a pair to go. */
TEST(a_congested_link_does_not_hold_up_a_close)
{
    sumrdma_client *client = connected(host, NULL);
    adds(client);
    shell("tc qdisc replace dev eth0 root netem slot 100ms packets 1");
    for (uint64_t tag = 0; tag < 4; tag++)
        OK(submit_filled(client, ECHO, 4096, tag));
    stays_quiet(client, 100);
    double start = seconds();
    OK(sumrdma_client_close(client));
    double took = seconds() - start;
    shell("tc qdisc del dev eth0 root");
    CHECK(took < 15);
}

TEST(a_peer_that_vanishes_frees_its_slot)
{
    sumrdma_client *vanishing = connected(at_port(20001), NULL), *next = new_client(PATIENT);
    adds(vanishing);
    EQUAL(sumrdma_connect(next, at_port(20001)), SUMRDMA_SERVER_FULL);
    shell("tc qdisc replace dev eth0 root netem loss 100%");
    on_peer("until grep -q 'stopped acknowledging\\|no answer in time' /run/errors.20001; do sleep 0.2; done");
    shell("tc qdisc del dev eth0 root");
    EVENTUALLY(sumrdma_connect(next, at_port(20001)) == SUMRDMA_OK);
    adds(next);
}

TEST(the_address_of_a_connection_is_removed)
{
    sumrdma_client *client = connected("2001:db8::2", PATIENT);
    adds(client);
    shell("ip addr del 2001:db8::1/64 dev eth0; sleep 1");
    EQUAL(sumrdma_add(client, 1, 2, &(uint32_t){0}), SUMRDMA_SYSTEM);
    SAYS(sumrdma_client_error(client), "on rxe0: the device broke off the connection; check the link");
    OK(sumrdma_connect(client, host));
    adds(client);
}
