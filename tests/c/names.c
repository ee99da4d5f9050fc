/* Every place that takes an address takes the same forms, and names the same mistakes. These are for guests. */
#define _GNU_SOURCE
#include "hosts.h"
#include <sched.h>
#include <sys/mount.h>

#define MANAGEMENT "203.0.113.1"

/* Gives this process and its children alone another /etc/hosts. */
static void use_names(void)
{
    CHECK(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    shell("printf '%s\\n' '127.0.1.1 node' '" MANAGEMENT " node plain' '192.0.2.1 node dual' "
          "'127.0.1.1 six plain' '2001:db8::1 six dual' >/run/names && mount --bind /run/names /etc/hosts");
}

static struct service *service_on(const char *address)
{
    host = address;
    return start_service(NULL);
}

static void the_rdma_address_is_chosen(void)
{
    use_names();
    struct service *service = service_on("node");
    int port = port_of(service->address);
    SAYS(service->address, "192.0.2.1:");
    adds(connected(at_port(port), NULL));
    adds(connected(service->address, OPTIONS(.source = "node")));
    listen_fails(at_port(port), SUMRDMA_PORT_IN_USE, "the port is in use");
    SAYS(service_on("six")->address, "[2001:db8::1]:");
    listen_fails("plain", SUMRDMA_NOT_RDMA, "this machine's is 192.0.2.1");

    /* A second server must not quietly take the name's other address. */
    listen_fails(at_port(port_of(service_on("dual")->address)), SUMRDMA_PORT_IN_USE, "the port is in use");
    shell("[ \"$(build/cargo/release/examples/sum node | sed -n 1p)\" = 579 ]");
}

TEST(quick_a_name_with_a_loopback_and_a_management_address_first)
{
    between("ip link add eth2 up type dummy && ip addr add " MANAGEMENT "/24 dev eth2", the_rdma_address_is_chosen,
            "ip link delete eth2");
}

/* The resolver chooses the order, so each address gets its turn at having the server. */
TEST(long_a_name_with_two_addresses_of_which_one_has_a_server)
{
    const char *addresses[] = {"192.0.2.1", "2001:db8::1"};
    use_names();
    for (size_t i = 0; i < LENGTH(addresses); i++) {
        host = addresses[i];
        struct service *service = start_service(NULL);
        host = "dual";
        const char *name = at_port(port_of(service->address));
        adds(connected(name, NULL));
        sumrdma_client *client = new_client(NULL);
        OK(sumrdma_submit_connect(client, name, 1));
        completes(client, 1, SUMRDMA_OK);
        adds(client);
        stays_quiet(client, 0);
        suspend(service);
        OK(sumrdma_server_close(service->server));
        connect_fails(name, SUMRDMA_NOT_LISTENING, "nobody listens");
    }
}

TEST(quick_asking_for_a_size_resolves_no_name)
{
    sumrdma_options *options = OPTIONS(.source = "nowhere.invalid");
    EQUAL(sumrdma_client_bytes(options), sumrdma_client_bytes(NULL));
    EQUAL(sumrdma_server_bytes(options), sumrdma_server_bytes(NULL));
}

static const struct {
    const char *text, *words;
    int result;
} mistakes[] = {
    {"192.0.2", "four numbers", SUMRDMA_BAD_ADDRESS},
    {"192.0.2.256", "four numbers up to 255", SUMRDMA_BAD_ADDRESS},
    {"192.0.2.1.20000", "four numbers up to 255", SUMRDMA_BAD_ADDRESS},
    {"rdma://192.0.2.1:20000", "leave out the scheme", SUMRDMA_BAD_ADDRESS},
    {"tcp://192.0.2.1", "leave out the scheme", SUMRDMA_BAD_ADDRESS},
    {"192.0.2.1/24", "leave out the /", SUMRDMA_BAD_ADDRESS},
    {"192.000.002.010", "without leading zeros", SUMRDMA_BAD_ADDRESS},
    {"20000", "write a port as :PORT", SUMRDMA_BAD_ADDRESS},
    {"192.0.2.1,192.0.2.2", "give one host", SUMRDMA_BAD_ADDRESS},
    {"root@192.0.2.1", "leave out the user", SUMRDMA_BAD_ADDRESS},
    {"192.0.2.1%eth0", "only an IPv6 address takes a %", SUMRDMA_BAD_ADDRESS},
    {"2001:db8::1:20000", "write a port as [IPv6]:PORT", SUMRDMA_BAD_ADDRESS},
    {"fe80::1", "needs a zone; add % and this machine's interface", SUMRDMA_BAD_ADDRESS},
    {"[fe80::1]:20001", "needs a zone", SUMRDMA_BAD_ADDRESS},
    {"fe80::1%eth9", "bad zone", SUMRDMA_BAD_ADDRESS},
    {"224.0.0.1", "multicast", SUMRDMA_BAD_ADDRESS},
    {"ff02::1%eth0", "multicast", SUMRDMA_BAD_ADDRESS},
    {"255.255.255.255", "broadcast", SUMRDMA_BAD_ADDRESS},
    {"eth0", "use its address, 192.0.2.1", SUMRDMA_UNKNOWN_HOST},
    {"rxe0", "use its address, 192.0.2.1", SUMRDMA_UNKNOWN_HOST},
    {"nowhere.invalid", "unknown host", SUMRDMA_UNKNOWN_HOST},
    {"127.0.0.1", "no RDMA device serves", SUMRDMA_NOT_RDMA},
};

TEST(quick_a_connect_and_a_listen_name_each_mistake)
{
    for (size_t i = 0; i < LENGTH(mistakes); i++) {
        connect_fails(mistakes[i].text, mistakes[i].result, mistakes[i].words);
        listen_fails(mistakes[i].text, mistakes[i].result, mistakes[i].words);
    }
    connect_fails("192.0.2.1\n", SUMRDMA_BAD_ADDRESS, "line end");
    listen_fails(" :20000", SUMRDMA_BAD_ADDRESS, "space");
}

TEST(long_every_program_names_a_mistake_and_exits_2)
{
    shell("for program in 'client 192.0.2 1 2' 'server 192.0.2' 'sumrdma-bench 192.0.2' 'sumrdma-bench --serve 192.0.2' "
          "'sumrdma-check 192.0.2'; do timeout 20 build/$program >/run/said 2>&1;"
          "[ $? = 2 ] && grep -q 'four numbers' /run/said || exit 1; done");
}
