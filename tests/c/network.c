/* A bad network. $ADDR is the other guest, which runs tests/rxe/peer.sh. */
#include "harness.h"

static void on_peer(const char *command)
{
    FILE *file = fopen("/run/job/writing", "w");
    CHECK(file && fputs(command, file) >= 0 && !fclose(file) && !rename("/run/job/writing", "/run/job/command"));
    EVENTUALLY(access("/run/job/command", F_OK));
}

static void on_both(const char *command)
{
    shell(command), on_peer(command);
}

TEST(an_address_that_resolves_only_on_a_later_try)
{
    on_peer("(sleep 3.5; ip addr add 192.0.2.22/24 dev eth0) &");
    adds(connected("192.0.2.22", OPTIONS(.timeout_ms = 20000)));
}

TEST(a_route_that_appears_only_later)
{
    shell("ip route add unreachable 192.0.2.2/32; (sleep 1.5; ip route del unreachable 192.0.2.2/32) &");
    adds(connected(host, OPTIONS(.timeout_ms = 20000)));
}

TEST(a_host_that_is_not_there)
{
    sumrdma_client *client = new_client(OPTIONS(.timeout_ms = 1000));
    EQUAL(sumrdma_connect(client, "192.0.2.99"), SUMRDMA_UNREACHABLE);
    OK(sumrdma_connect(client, "2001:db8::2"));
    adds(client);
}

TEST(loss_delay_and_reordering)
{
    enum { SUMS = 200, MANY = 2048 };
    static uint32_t a[MANY], sums[MANY];
    sumrdma_client *client = connected(host, NULL);
    on_both("tc qdisc replace dev eth0 root netem loss 5% delay 2ms 1ms reorder 10%");
    double start = seconds();
    for (int i = 0; i < SUMS; i++)
        adds(client);
    double each = (seconds() - start) / SUMS;
    printf("   %.0f ms a sum\n", 1000 * each);
    for (uint32_t i = 0; i < MANY; i++)
        a[i] = i;
    int result = sumrdma_add_many(client, a, a, MANY, sums);
    on_both("tc qdisc del dev eth0 root");
    OK(result);
    for (uint32_t i = 0; i < MANY; i++)
        EQUAL(sums[i], 2 * i);
    /* This is time spent waiting to send again, whatever the CPU; the kernel's default gives 0.7. */
    CHECK(each < 0.1);
}

/* The far link, because Soft-RoCE does not recover from a disconnect that it has no route for. */
TEST(the_link_goes_down_and_comes_up_again)
{
    sumrdma_client *client = connected(host, NULL);
    on_peer("ip link set eth0 down");
    int result = sumrdma_add(client, 1, 2, &(uint32_t){0});
    on_peer("ip link set eth0 up");
    EQUAL(result, SUMRDMA_TIMEOUT);
    SAYS(sumrdma_client_error(client), "on rxe0: ");
    OK(sumrdma_connect(client, host));
    adds(client);

    /* An outage shorter than the device's retries goes unnoticed. */
    sumrdma_client *patient = connected(host, OPTIONS(.ack_timeout = 18, .timeout_ms = 20000));
    on_peer("ip link set eth0 down; (sleep 1; ip link set eth0 up) &");
    adds(patient);
}

TEST(a_peer_that_vanishes_frees_its_slot_within_two_and_a_quarter_timeouts)
{
    sumrdma_client *vanishing = connected(at_port(20001), NULL), *next = new_client(NULL);
    adds(vanishing);
    EQUAL(sumrdma_connect(next, at_port(20001)), SUMRDMA_SERVER_FULL);
    shell("tc qdisc replace dev eth0 root netem loss 100%");
    usleep(11250000);
    shell("tc qdisc del dev eth0 root");
    OK(sumrdma_connect(next, at_port(20001)));
    adds(next);
}
