/* Two machines that differ. $ADDR is the other guest, which runs tests/rxe/peer.sh. */
#include "hosts.h"
#include "peer.h"

enum { LARGE = 4096 };

TEST(an_idle_peer_has_another_link_address_for_a_moment)
{
    sumrdma_client *client = connected(host, NULL);
    adds(client);
    shell("ip neigh replace $ADDR lladdr 02:00:00:00:00:99 dev eth0 && sleep 0.3");
    int result = sumrdma_client_poll(client, NULL, 0, &(size_t){0});
    shell("ip neigh replace $ADDR lladdr 02:00:00:00:00:02 dev eth0 nud reachable && sleep 0.3");
    OK(result);
    adds(client);
}

/* A run of sums is large both ways. */
static int add_many(sumrdma_client *client)
{
    static uint32_t operands[LARGE], sums[LARGE];
    for (uint32_t i = 0; i < LARGE; i++)
        operands[i] = i;
    int result = sumrdma_add_many(client, operands, operands, LARGE, sums);
    for (uint32_t i = 0; i < LARGE && !result; i++)
        EQUAL(sums[i], 2 * i);
    return result;
}

static void large_requests_pass(void)
{
    OK(add_many(connected(host, NULL)));
}

TEST(the_client_has_the_larger_mtu)
{
    between("ip link set eth0 mtu 9000", large_requests_pass, "ip link set eth0 mtu 1500");
}

TEST(the_server_has_the_larger_mtu)
{
    on_peer("ip link set eth0 mtu 9000");
    int passed = passes_in_child(large_requests_pass);
    on_peer("ip link set eth0 mtu 1500");
    CHECK(passed);
}

#define ADD_VLAN(mtu, address) \
    "ip link set eth0 mtu 9000 && ip link add vlan5 up link eth0 mtu " mtu " type vlan id 5 && " \
    "ip addr add " address "/24 dev vlan5"

TEST(the_servers_vlan_has_a_smaller_mtu_than_its_port)
{
    on_peer(ADD_VLAN("1500", "198.51.100.2"));
    shell(ADD_VLAN("9000", "198.51.100.1"));
    host = "198.51.100.2";
    int passed = passes_in_child(large_requests_pass);
    on_both("ip link delete vlan5 && ip link set eth0 mtu 1500");
    CHECK(passed);
}

static void jumbo_packets_start_to_get_lost(void)
{
    sumrdma_client *client = connected(host, NULL);
    OK(add_many(client));
    on_peer("tests/rxe/drop-jumbo-packets.sh");
    EQUAL(add_many(client), SUMRDMA_TIMEOUT);
    SAYS(sumrdma_client_error(client), "MTU");
    SAYS(sumrdma_client_error(client), "packets of 4096 bytes");
}

TEST(jumbo_packets_that_get_lost_are_named)
{
    on_peer("ip link set eth0 mtu 9000");
    shell("ip link set eth0 mtu 9000");
    int passed = passes_in_child(jumbo_packets_start_to_get_lost);
    on_both("ip link set eth0 mtu 1500");
    on_peer("tc qdisc del dev eth0 ingress");
    CHECK(passed);
}
