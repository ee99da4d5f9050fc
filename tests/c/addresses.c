/* Addresses in other spellings, and as they change. These change the machine, so they are for guests. */
#include "hosts.h"

#define MOVING "203.0.113.1"
#define ADD_MOVING "ip addr add " MOVING "/24 dev "
#define DELETE_MOVING "ip addr del " MOVING "/24 dev "

static void both_fail(const char *address, int result, const char *words)
{
    listen_fails(address, result, words);
    connect_fails(address, result, words);
}

static void names_are_explained(void)
{
    both_fail("eth2", SUMRDMA_UNKNOWN_HOST, "it has no routable address; give it one");
    both_fail("rxe2", SUMRDMA_UNKNOWN_HOST, "not a host");
    shell(ADD_MOVING "eth2");
    const char *names[] = {"eth2", "rxe2", "eth2:20001", "rxe2:20001"};
    for (size_t i = 0; i < LENGTH(names); i++)
        both_fail(names[i], SUMRDMA_UNKNOWN_HOST, "not a host; use its address, " MOVING);
    both_fail("eth3", SUMRDMA_UNKNOWN_HOST, "unknown host");
}

TEST(the_name_of_an_interface_or_a_device_gets_its_address)
{
    between(ADD_SECOND_DEVICE, names_are_explained, DELETE_SECOND_DEVICE);
}

static void a_zone_is_taken(void)
{
    host = "fe80::1%eth0";
    adds(connected(at_port(port_of(start_service(NULL)->address)), NULL));
}

TEST(a_link_local_address_works_with_its_zone)
{
    between("ip addr add fe80::1/64 dev eth0 nodad", a_zone_is_taken, "ip addr del fe80::1/64 dev eth0");
}

TEST(other_spellings_work_as_the_clean_one_does)
{
    const char *spellings[][2] = {{"*", "192.0.2.1"}, {"::ffff:192.0.2.1", "192.0.2.1"},
                                  {"192.0.2.1", "::ffff:192.0.2.1"}, {"0", "192.000.002.001"}};
    for (size_t i = 0; i < LENGTH(spellings); i++) {
        host = spellings[i][0];
        int port = port_of(start_service(NULL)->address);
        host = spellings[i][1];
        adds(connected(at_port(port), NULL));
    }
}

static void the_other_address_is_tried(void)
{
    int port = port_of(start_service(NULL)->address);
    host = MOVING;
    connect_fails(at_port(port), SUMRDMA_REFUSED, "nobody listens on this one of its addresses; check which address");
}

TEST(a_client_tries_the_address_that_the_server_does_not_listen_on)
{
    between(ADD_MOVING "eth0", the_other_address_is_tried, DELETE_MOVING "eth0");
}

static void the_server_follows_its_address(void)
{
    host = MOVING;
    struct service *service = start_service(NULL);
    serves_on(service, "on rxe0");
    shell(DELETE_MOVING "eth0 && " ADD_MOVING "eth2");
    serves_on(service, "on rxe2");
    shell(ADD_MOVING "eth0 && " DELETE_MOVING "eth2");
    serves_on(service, "on rxe0");
    shell(DELETE_MOVING "eth0 && sleep 0.3 && " ADD_MOVING "eth0");
    serves_on(service, "on rxe0");
}

TEST(a_bound_address_moves_to_another_device_and_back)
{
    between(ADD_SECOND_DEVICE " && " ADD_MOVING "eth0", the_server_follows_its_address,
            "ip addr flush to " MOVING " && " DELETE_SECOND_DEVICE);
}

static void the_server_reports_its_loss(void)
{
    sumrdma_server *server = new_server(NULL);
    OK(sumrdma_listen(server, MOVING ":0"));
    shell(DELETE_MOVING "eth0 && " ADD_MOVING "eth2");
    alarm(15);
    EQUAL(sumrdma_serve(server), SUMRDMA_NOT_RDMA);
    SAYS(sumrdma_server_error(server), "moved to an interface that has no RDMA device; check");
    OK(sumrdma_listen(server, at_port(0)));
}

TEST(a_bound_address_moves_to_an_interface_without_a_device)
{
    between("ip link add eth2 up type dummy && " ADD_MOVING "eth0", the_server_reports_its_loss, "ip link delete eth2");
}
