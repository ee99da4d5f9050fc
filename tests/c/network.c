/* A bad network. $ADDR is the other guest, which runs tests/rxe/peer.sh. */
#include "harness.h"

/* Outlasts lost connection packets, which the kernel sends again after about 4 s. */
#define PATIENT OPTIONS(.timeout_ms = 20000)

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
    adds(connected("192.0.2.22", PATIENT));
}

TEST(a_route_that_appears_only_later)
{
    shell("ip route add unreachable 192.0.2.2/32; (sleep 1.5; ip route del unreachable 192.0.2.2/32) &");
    adds(connected(host, PATIENT));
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
    sumrdma_client *client = connected(host, PATIENT);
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

TEST(a_long_outage_ends_in_a_timeout_and_a_short_one_goes_unnoticed)
{
    sumrdma_client *client = connected(host, OPTIONS(.timeout_ms = 6000));
    shell("tc qdisc replace dev eth0 root netem loss 100%");
    int result = sumrdma_add(client, 1, 2, &(uint32_t){0});
    shell("tc qdisc del dev eth0 root");
    EQUAL(result, SUMRDMA_TIMEOUT);
    SAYS(sumrdma_client_error(client), "on rxe0: ");
    OK(sumrdma_connect(client, host));
    adds(client);

    sumrdma_client *patient = connected(host, OPTIONS(.ack_timeout = 18, .timeout_ms = 20000));
    shell("tc qdisc replace dev eth0 root netem loss 100%; (sleep 1; tc qdisc del dev eth0 root) &");
    adds(patient);
}

TEST(a_peer_that_vanishes_frees_its_slot_within_two_and_a_quarter_timeouts)
{
    sumrdma_client *vanishing = connected(at_port(20001), NULL), *next = new_client(PATIENT);
    adds(vanishing);
    EQUAL(sumrdma_connect(next, at_port(20001)), SUMRDMA_SERVER_FULL);
    shell("tc qdisc replace dev eth0 root netem loss 100%");
    usleep(11250000);
    shell("tc qdisc del dev eth0 root");
    OK(sumrdma_connect(next, at_port(20001)));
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

/* Some kernels, such as 6.12.122, stop Soft-RoCE's connection manager for good when its interface is
 * set down, with no program running. This tries that on a spare device. */
static int the_kernel_survives_a_link_down(void)
{
    shell("ip link add spare up type dummy && rdma link add rxe1 type rxe netdev spare && ip link set spare down");
    int survives = !system("rdma resource show qp link rxe1/1 | grep -q 'GSI state RTS'");
    shell("rdma link delete rxe1 && ip link delete spare");
    return survives;
}

/* Last, as those kernels connect no more. Both ends give up connections while their links are down. */
TEST(the_links_go_down_and_come_up_again)
{
    int survives = the_kernel_survives_a_link_down();
    sumrdma_client *clients[3];
    for (int i = 0; i < 3; i++)
        clients[i] = connected(host, PATIENT);
    on_peer(": >/run/errors");
    on_both("ip link set eth0 down");
    for (int i = 0; i < 3; i++) {
        EQUAL(sumrdma_add(clients[i], 1, 2, &(uint32_t){0}), SUMRDMA_UNREACHABLE);
        SAYS(sumrdma_client_error(clients[i]), "on rxe0: this machine's link is down");
    }
    on_peer("until [ $(grep -c 'link is down\\|broke off' /run/errors) -ge 3 ]; do sleep 0.2; done");
    on_both("ip link set eth0 up");

    OK(sumrdma_client_close(clients[0]));
    if (!survives) {
        puts("   this kernel's rxe does not survive a link down, so a connect has to time out");
        EQUAL(sumrdma_connect(clients[1], host), SUMRDMA_TIMEOUT);
        return;
    }
    for (int i = 1; i < 3; i++) {
        OK(sumrdma_connect(clients[i], host));
        adds(clients[i]);
    }
    /* Both ends have let go of the old connections. */
    shell("[ $(rdma resource show cm_id | wc -l) = 2 ]");
    on_peer("until [ $(rdma resource show cm_id | grep -vc LISTEN) = 2 ]; do sleep 0.2; done");
}
