/* What regions cost in locked memory. These need root, and the devices of tests/lending/run. */
#include "hosts.h"
#include "lending.h"
#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>

/* The buffers of a test's connections come to much less than this. */
enum { REGION = 4 * MIB };

static int regions_locked(void)
{
    return pinned_bytes() / REGION;
}

static int devices(void)
{
    int count = 0;
    DIR *folder = opendir("/sys/class/infiniband");
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

/* A new client with a small region, on the device of this address. */
static void use_through(const char *address)
{
    int port = port_of(rig.service->address);
    host = address;
    strcpy(rig.service->address, at_port(port));
    rig.client = new_client(OPTIONS(.timeout_ms = FOREVER));
    OK(sumrdma_client_register(rig.client, rig.loan, 8 * KIB, BOTH_WAYS));
    connect_client();
    moves_both_ways(8 * KIB);
}

TEST(a_servers_region_is_locked_once_however_many_connect)
{
    make_regions(REGION), set_up_server(NULL);
    EQUAL(regions_locked(), 1);
    for (int i = 0; i < 5; i++)
        use_through(host);
    EQUAL(regions_locked(), 1);
    OK(sumrdma_server_close(rig.server));
    EQUAL(regions_locked(), 0);
}

static void serve_on_every_device(void)
{
    int before = devices();
    host = "";
    make_regions(REGION), set_up_server(NULL);
    EQUAL(regions_locked(), before);
    shell(ADD_SECOND_DEVICE " && ip addr add 198.51.100.2/24 dev eth2");
    for (int i = 0; i < 3; i++)
        use_through("192.0.2.1"), use_through("198.51.100.2");
    EQUAL(regions_locked(), before + 1);
    OK(sumrdma_server_close(rig.server));
    EQUAL(regions_locked(), 0);
}

TEST(long_a_wildcard_server_locks_its_region_once_for_each_device)
{
    between(":", serve_on_every_device, DELETE_SECOND_DEVICE);
}

TEST(a_clients_region_is_locked_only_while_it_is_connected)
{
    make_regions(REGION), make_server(NULL);
    OK(sumrdma_server_register(rig.server, rig.range, 8 * KIB, BOTH_WAYS));
    start_listening(), set_up_client(NULL);
    EQUAL(regions_locked(), 1);
    hold(rig.loan, REGION);
    OK(sumrdma_disconnect(rig.server, rig.request.ticket.connection));
    EQUAL(next_result(), SUMRDMA_DISCONNECTED);
    EQUAL(regions_locked(), 0);
}

static void limit_to(long kibibytes)
{
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){kibibytes * KIB, 4 * REGION}));
}

static void become_user(void)
{
    limit_to(1024);
    become_nobody();
}

/* The stated need must cover both halves of the region, although the first already fails. */
static void grant_the_need(const char *error)
{
    const char *words = "the limit is 1024 KiB and the need at least ";
    SAYS(error, words);
    long need = atol(strstr(error, words) + strlen(words));
    if (need < REGION / KIB || need > REGION / KIB + 256)
        FAIL("a wrong need: %s", error);
    limit_to(need);
}

TEST(a_server_with_too_low_a_limit_says_what_it_needs)
{
    become_user(), make_regions(REGION), make_server(NULL);
    for (int i = 0; i < 2; i++)
        OK(sumrdma_server_register(rig.server, rig.range + i * REGION / 2, REGION / 2, BOTH_WAYS));
    EQUAL(sumrdma_listen(rig.server, at_port(0)), SUMRDMA_LOCKED_MEMORY);
    grant_the_need(sumrdma_server_error(rig.server));
    start_listening();
}

TEST(a_client_with_too_low_a_limit_says_what_it_needs)
{
    char address[80];
    int line[2], alive[2];
    make_regions(REGION);
    CHECK(!pipe(line) && !pipe(alive));
    if (!fork()) {
        close(alive[1]);
        set_up_server(NULL), resume(rig.service);
        CHECK(write(line[1], rig.service->address, sizeof address) == sizeof address);
        _exit(read(alive[0], address, 1));
    }
    CHECK(read(line[0], address, sizeof address) == sizeof address);
    become_user();
    sumrdma_client *client = new_client(NULL);
    for (int i = 0; i < 2; i++)
        OK(sumrdma_client_register(client, rig.loan + i * REGION / 2, REGION / 2, BOTH_WAYS));
    EQUAL(sumrdma_connect(client, address), SUMRDMA_LOCKED_MEMORY);
    grant_the_need(sumrdma_client_error(client));
    if (sumrdma_connect(client, address))
        FAIL("%s", sumrdma_client_error(client));
    scramble(rig.loan + REGION - KIB, KIB, 1);
    OK(sumrdma_call_lending(client, PULL, NULL, 0, rig.loan + REGION - KIB, KIB, NULL, 0, NULL));
    CHECK(!memcmp(rig.range, rig.loan + REGION - KIB, KIB));
}
