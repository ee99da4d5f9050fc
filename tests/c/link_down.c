/* Both guests' links go down. tests/rxe/network.sh picks the test that fits the kernel, and runs it last. */
#include "peer.h"

enum { CLIENTS = 3 };

/* Both ends give up their connections while their links are down. */
static void take_the_links_down_and_up(sumrdma_client *clients[CLIENTS])
{
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = connected(host, PATIENT);
    on_peer(": >/run/errors");
    on_both("ip link set eth0 down");
    for (int i = 0; i < CLIENTS; i++) {
        EQUAL(sumrdma_add(clients[i], 1, 2, &(uint32_t){0}), SUMRDMA_UNREACHABLE);
        SAYS(sumrdma_client_error(clients[i]), "on rxe0: this machine's link is down");
    }
    on_peer("until [ $(grep -c 'link is down\\|broke off' /run/errors) -ge 3 ]; do sleep 0.2; done");
    on_both("ip link set eth0 up");
    OK(sumrdma_client_close(clients[0]));
}

TEST(connections_fail_and_new_ones_work_once_it_is_up)
{
    sumrdma_client *clients[CLIENTS];
    take_the_links_down_and_up(clients);
    for (int i = 1; i < CLIENTS; i++) {
        OK(sumrdma_connect(clients[i], host));
        adds(clients[i]);
    }
    /* Both ends have let go of the old connections. */
    shell("[ $(rdma resource show cm_id | wc -l) = 2 ]");
    on_peer("until [ $(rdma resource show cm_id | grep -vc LISTEN) = 2 ]; do sleep 0.2; done");
}

TEST(connections_fail_and_new_ones_time_out_on_a_kernel_that_does_not_recover)
{
    sumrdma_client *clients[CLIENTS];
    take_the_links_down_and_up(clients);
    EQUAL(sumrdma_connect(clients[1], host), SUMRDMA_TIMEOUT);
}
