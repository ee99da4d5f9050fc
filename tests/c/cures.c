/* Each line of an init or a registration names one cause, and doing what it says works. These need root. */
#define _GNU_SOURCE
#include "hosts.h"
#include "lending.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

enum { PAGE = 4 * KIB, SIZE = 64 * KIB };

static char memory[SUMRDMA_CLIENT_BYTES];

/* Gives what follows `words` in the line. */
static const char *after(const char *line, const char *words)
{
    SAYS(line, words);
    return strstr(line, words) + strlen(words);
}

static const char *init_fails(size_t size, const sumrdma_options *options, int error, const char *words)
{
    CHECK(!sumrdma_client_init(memory, size, options));
    EQUAL(errno, error);
    return after(sumrdma_client_error(NULL), words);
}

TEST(a_source_that_is_an_interface_or_a_device)
{
    struct service *service = start_service(NULL);
    const char *names[] = {"eth0", "rxe0"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        const char *address = init_fails(sizeof memory, OPTIONS(.source = names[i]), EINVAL,
                                         "source: this names an interface or a device, not a host; use its address, ");
        adds(connected(service->address, OPTIONS(.source = address)));
    }
}

TEST(a_source_that_is_a_wildcard_leaves_it_to_the_route)
{
    struct service *service = start_service(NULL);
    const char *sources[] = {"::", "[::]:0", "0.0.0.0", "", "*"};
    for (size_t i = 0; i < LENGTH(sources); i++)
        adds(connected(service->address, OPTIONS(.source = sources[i])));
}

TEST(a_source_that_does_not_fit_the_host)
{
    struct service *service = start_service(NULL);
    const char *cases[][2] = {{"2001:db8::1", "not both IPv4 or both IPv6"}, {"[::]:20070", "not both IPv4 or both IPv6"},
                              {"192.0.2.200", "(this machine's is 192.0.2.1)"}, {"127.0.0.1", "(this machine's is 192.0.2.1)"},
                              {service->address, "the port is in use"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        sumrdma_client *client = new_client(OPTIONS(.source = cases[i][0], .timeout_ms = 1000));
        CHECK(sumrdma_connect(client, service->address));
        SAYS(sumrdma_client_error(client), cases[i][1]);
    }
    adds(connected(service->address, OPTIONS(.source = host)));
}

static void *fails_otherwise(void *unused)
{
    init_fails(sizeof memory, OPTIONS(.frames = 129), EINVAL, "frames is out of range; use 1 to 128");
    return unused;
}

TEST(a_failed_init_names_its_one_cause_to_its_own_thread)
{
    init_fails(sizeof memory, OPTIONS(.tos = 256), EINVAL, "tos is out of range; use 0 to 255");
    init_fails(sizeof memory, OPTIONS(.spin_us = -2), EINVAL, "spin_us is out of range");
    init_fails(sizeof memory, OPTIONS(.ack_timeout = 256), EINVAL, "ack_timeout is out of range; use 1 to 31");
    init_fails(sizeof memory, OPTIONS(.in_place = 2), EINVAL, "in_place is out of range");
    init_fails(sizeof memory, OPTIONS(.source = "192.0.2.1/24"), EINVAL, "source: bad address; leave out the /");
    init_fails(sizeof memory, OPTIONS(.source = "192.0.2.1:x"), EINVAL, "source");
    init_fails(sizeof memory, &(sumrdma_options){0}, EINVAL, "set it to sizeof the struct");
    struct { sumrdma_options known; uint64_t later; } newer = {{.size = sizeof newer}, 1};
    init_fails(sizeof memory, &newer.known, EINVAL, "an option is set that this release lacks");
    CHECK(!sumrdma_server_init(NULL, SUMRDMA_SERVER_BYTES, NULL));
    SAYS(sumrdma_server_error(NULL), "the memory is NULL");

    size_t need = atol(init_fails(100, NULL, ENOMEM, "the memory has only 100 bytes; give it "));
    pthread_join(spawn(fails_otherwise, NULL), NULL);
    SAYS(sumrdma_client_error(NULL), "only 100 bytes");
    OK(sumrdma_client_close(sumrdma_client_init(memory, need, NULL)));
}

TEST(again_names_frames)
{
    for (uint32_t frames = 4; frames <= 5; frames++) {
        struct service *service = start_service(OPTIONS(.frames = frames));
        sumrdma_client *client = connected(service->address, OPTIONS(.frames = frames));
        uint32_t taken = 0;
        OK(sumrdma_set_deadline(client, 60000));
        while (!sumrdma_submit(client, IGNORE, NULL, 0, 0, taken))
            taken++;
        EQUAL(taken, frames - 1);
        SAYS(sumrdma_client_error(client), "with a deadline or a loan takes one to itself; poll, then try again, or raise `frames`");
    }
}

static void listen_is_refused(int access, const char *words)
{
    make_server(NULL);
    OK(sumrdma_server_register(rig.server, rig.range, SIZE, access));
    CHECK(sumrdma_listen(rig.server, at_port(0)));
    SAYS(sumrdma_server_error(rig.server), words);
}

static void is_cured(void)
{
    start_listening(), set_up_client(NULL), moves_both_ways(SIZE);
}

static void map_at(uint8_t *start, size_t size, int rights, int flags, int file)
{
    CHECK(mmap(start, size, rights, flags | MAP_FIXED, file, 0) == start);
}

static void a_hole(void)
{
    /* No other mapping is put so low, so none fills the hole. */
    rig.range = (uint8_t *)(1 << 20);
    map_at(rig.range, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    listen_is_refused(BOTH_WAYS, "part of a region is not mapped");
    map_at(rig.range + SIZE - PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    listen_is_refused(BOTH_WAYS, "part of a region is not mapped");
    map_at(rig.range, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    start_listening();
}

TEST(a_region_with_a_guard_page)
{
    make_regions(SIZE);
    CHECK(!mprotect(rig.range + PAGE, PAGE, PROT_NONE));
    listen_is_refused(BOTH_WAYS, "mapped with PROT_NONE; give that PROT_READ and PROT_WRITE");
    CHECK(!mprotect(rig.range + PAGE, PAGE, PROT_READ | PROT_WRITE));
    is_cured();
}

TEST(a_region_with_a_read_only_page)
{
    make_regions(SIZE);
    CHECK(!mprotect(rig.range + SIZE - PAGE, PAGE, PROT_READ));
    listen_is_refused(BOTH_WAYS, "is mapped read-only; give it PROT_WRITE");
    CHECK(!mprotect(rig.range, SIZE, PROT_READ | PROT_WRITE));
    is_cured();
}

TEST(a_region_past_the_end_of_its_file)
{
    int file = memfd_create("region", 0);
    make_regions(SIZE);
    CHECK(!ftruncate(file, SIZE / 2));
    map_at(rig.range, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file);
    listen_is_refused(BOTH_WAYS, "make its file as long as the mapping");
    CHECK(!ftruncate(file, SIZE));
    is_cured();
}

TEST(a_region_in_a_devices_memory)
{
    /* The kernel's page of clocks is such memory. */
    char line[256];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (CHECK(fgets(line, sizeof line, maps)), !strstr(line, "[vvar]"))
        continue;
    fclose(maps);
    make_server(NULL);
    OK(sumrdma_server_register(rig.server, (void *)strtoul(line, NULL, 16), PAGE, SUMRDMA_READABLE));
    EQUAL(sumrdma_listen(rig.server, at_port(0)), SUMRDMA_SYSTEM);
    SAYS(sumrdma_server_error(rig.server), "is a device's or secret memory");
}

TEST(a_read_only_view_of_live_memory_follows_it)
{
    struct utsname system;
    int file = memfd_create("region", 0);
    uint8_t *live = new_pages(SIZE);
    make_regions(SIZE);
    CHECK(!ftruncate(file, SIZE) && !uname(&system));
    map_at(live, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file), map_at(rig.range, SIZE, PROT_READ, MAP_SHARED, file);
    if (strverscmp(system.release, "6.2") < 0) {
        listen_is_refused(SUMRDMA_READABLE, "map it with PROT_WRITE too, and not with MAP_PRIVATE");
        map_at(rig.range, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file);
    } else {
        make_server(NULL);
        OK(sumrdma_server_register(rig.server, rig.range, SIZE, SUMRDMA_READABLE));
    }
    start_listening(), set_up_client(NULL);
    for (int frame = 0; frame < 3; frame++) {
        scramble(live, SIZE, frame);
        CHECK(!lend(PUSH, rig.loan, SIZE) && !next_result() && !memcmp(rig.loan, live, SIZE));
    }
}

static void limit_to(long kibibytes)
{
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){kibibytes * KIB, 8 * MIB}));
}

static void become_user_with(long kibibytes)
{
    limit_to(kibibytes);
    become_nobody();
}

static void the_need_is_enough(long need)
{
    listen_is_refused(BOTH_WAYS, "locked memory is too low");
    EQUAL(atol(after(sumrdma_server_error(rig.server), "the need at least ")), need);
    limit_to(need), start_listening();
}

TEST(the_need_counts_what_the_program_has_locked)
{
    become_user_with(256), make_regions(SIZE);
    CHECK(!syscall(SYS_mlock, new_pages(200 * KIB), 200 * KIB));
    the_need_is_enough(264);
}

TEST(the_need_counts_what_other_objects_have_pinned)
{
    become_user_with(100), make_regions(SIZE), set_up_server(NULL);
    the_need_is_enough(128);
}

TEST(a_limit_of_nothing)
{
    become_user_with(0), make_regions(SIZE);
    the_need_is_enough(64);
}

static void a_hole_under_fork_safety(void)
{
    setenv("RDMAV_FORK_SAFE", "1", 1);
    a_hole();
}

TEST(a_region_with_a_hole)
{
    CHECK(passes_in_child(a_hole) && passes_in_child(a_hole_under_fork_safety));
}

/* Splits off pages until the process may have no more mappings, and gives the memory. */
static uint8_t *use_up_mappings(size_t size)
{
    uint8_t *pages = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t at = PAGE; !mprotect(pages + at, PAGE, PROT_READ); at += 2 * PAGE)
        CHECK(at < size);
    return pages;
}

static void runs_out_of_mappings(void)
{
    make_regions(2 * SIZE);
    /* This loads the driver, and has the sanitizer map what a listen allocates from. */
    set_up_server(NULL);
    OK(sumrdma_server_close(rig.server));
    make_server(NULL);
    OK(sumrdma_server_register(rig.server, rig.range, SIZE, BOTH_WAYS));
    /* This limit does not bind root, so it must not be blamed. */
    limit_to(4);
    uint8_t *pages = use_up_mappings(64 * MIB);
    int result = sumrdma_listen(rig.server, at_port(0));
    CHECK(!munmap(pages, 64 * MIB));
    SAYS(sumrdma_server_error(rig.server), "raise vm.max_map_count");
    EQUAL(result, SUMRDMA_SYSTEM);
    is_cured();
}

TEST(a_process_without_room_for_another_mapping)
{
    between("cat /proc/sys/vm/max_map_count >/run/mappings && echo 2000 >/proc/sys/vm/max_map_count", runs_out_of_mappings,
            "cat /run/mappings >/proc/sys/vm/max_map_count");
}
