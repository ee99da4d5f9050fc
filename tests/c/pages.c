/* A region's bytes are the program's bytes, whatever allocators and forks do. These need root. */
#define _GNU_SOURCE
#include "hosts.h"
#include "lending.h"
#include <sys/mman.h>
#include <sys/syscall.h>

#define PAGE ((size_t)getpagesize())
#define SIZE (16 * PAGE)

static uint8_t *private_pages(size_t size)
{
    uint8_t *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

static void make_private_regions(void)
{
    rig.size = SIZE, rig.loan = private_pages(SIZE), rig.range = private_pages(SIZE);
}

/* An x for each page under mlock, and a dot for each other. */
static void locks_are(uint8_t *pages, const char *expected)
{
    char found[64] = {0};
    for (size_t i = 0; expected[i]; i++)
        found[i] = msync(pages + i * PAGE, PAGE, MS_INVALIDATE) && errno == EBUSY ? 'x' : '.';
    SAYS(found, expected);
}

/* The sanitizers replace libc's mlock with nothing. */
static void lock(uint8_t *pages, size_t first, size_t count)
{
    CHECK(!syscall(SYS_mlock, pages + first * PAGE, count * PAGE));
}

static sumrdma_server *listening_with(uint8_t *region, size_t size)
{
    sumrdma_server *server = new_server(OPTIONS(.clients = 1));
    OK(sumrdma_server_register(server, region, size, BOTH_WAYS));
    if (sumrdma_listen(server, at_port(0)))
        FAIL("%s", sumrdma_server_error(server));
    return server;
}

static void purges_change_nothing(void)
{
    int purges[] = {MADV_DONTNEED, MADV_FREE, MADV_REMOVE, MADV_COLD, MADV_PAGEOUT, MADV_MERGEABLE, MADV_HUGEPAGE};
    set_up_server(NULL), set_up_client(NULL);
    for (size_t i = 0; i < LENGTH(purges); i++) {
        madvise(rig.loan, SIZE, purges[i]), madvise(rig.range + PAGE, PAGE, purges[i]);
        moves_both_ways(SIZE);
    }
    CHECK(!mprotect(rig.loan, SIZE, PROT_NONE) && !mprotect(rig.loan, SIZE, PROT_READ | PROT_WRITE));
    shell("echo 1 >/proc/sys/vm/compact_memory");
    moves_both_ways(SIZE);
    CHECK(!sumrdma_client_close(rig.client) && !sumrdma_server_close(rig.server));
    CHECK(!madvise(rig.loan, SIZE, MADV_DONTNEED) && !madvise(rig.range, SIZE, MADV_DONTNEED));
}

TEST(an_allocator_purges_private_memory) { make_private_regions(), purges_change_nothing(); }
TEST(an_allocator_purges_shared_memory) { make_regions(SIZE), purges_change_nothing(); }

TEST(an_allocator_purges_a_private_mapping_of_a_file)
{
    int file = memfd_create("region", 0);
    make_private_regions();
    CHECK(!ftruncate(file, SIZE) && mmap(rig.loan, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file, 0) == rig.loan);
    purges_change_nothing();
}

TEST(a_page_stays_locked_until_its_last_region_goes)
{
    uint8_t *pages = private_pages(8 * PAGE);
    sumrdma_server *left = listening_with(pages + 100, 2 * PAGE), *right = listening_with(pages + 2 * PAGE + 100, 2 * PAGE);
    locks_are(pages, "xxxxx...");
    sumrdma_server *all = listening_with(pages + PAGE, 6 * PAGE);
    locks_are(pages, "xxxxxxx.");
    OK(sumrdma_server_close(left));
    locks_are(pages, ".xxxxxx.");
    OK(sumrdma_server_close(all));
    locks_are(pages, "..xxx...");
    OK(sumrdma_server_close(right));
    locks_are(pages, "........");
}

TEST(the_programs_own_locks_stay)
{
    uint8_t *pages = private_pages(12 * PAGE);
    lock(pages, 0, 2), lock(pages, 7, 1), lock(pages, 9, 3);
    sumrdma_server *first = listening_with(pages + PAGE, 9 * PAGE), *second = listening_with(pages, 12 * PAGE);
    locks_are(pages, "xxxxxxxxxxxx");
    OK(sumrdma_server_close(first));
    locks_are(pages, "xxxxxxxxxxxx");
    OK(sumrdma_server_close(second));
    locks_are(pages, "xx.....x.xxx");
}

TEST(a_later_mlockall_stays)
{
    uint8_t *pages = private_pages(2 * PAGE);
    sumrdma_server *server = listening_with(pages, 2 * PAGE);
    locks_are(pages, "xx");
    CHECK(!syscall(SYS_mlockall, MCL_CURRENT | MCL_ONFAULT));
    OK(sumrdma_server_close(server));
    locks_are(pages, "xx");
    _exit(0);
}

TEST(a_failed_listen_leaves_no_lock)
{
    uint8_t *pages = private_pages(4 * PAGE);
    sumrdma_server *server = new_server(NULL);
    CHECK(!mprotect(pages + 3 * PAGE, PAGE, PROT_READ));
    OK(sumrdma_server_register(server, pages, 2 * PAGE, BOTH_WAYS));
    OK(sumrdma_server_register(server, pages + 2 * PAGE, 2 * PAGE, BOTH_WAYS));
    EQUAL(sumrdma_listen(server, at_port(0)), SUMRDMA_SYSTEM);
    locks_are(pages, "....");
}

static void *comes_and_goes(void *pages)
{
    for (int i = 0; i < 10; i++) {
        sumrdma_server *server = new_server(OPTIONS(.clients = 1));
        CHECK(!sumrdma_server_register(server, pages, 3 * PAGE, BOTH_WAYS) && !sumrdma_listen(server, ":0"));
        locks_are(pages, "xxx");
        OK(sumrdma_server_close(server));
    }
    return NULL;
}

TEST(threads_share_pages)
{
    uint8_t *pages = private_pages(4 * PAGE);
    pthread_t other = spawn(comes_and_goes, pages + PAGE);
    comes_and_goes(pages);
    pthread_join(other, NULL);
    locks_are(pages, "....");
}

static void locks_for_itself(void)
{
    sumrdma_server *server = listening_with(rig.loan, 2 * PAGE);
    locks_are(rig.loan, "xx.");
    OK(sumrdma_server_close(server));
    locks_are(rig.loan, "...");
    memset(rig.loan, REUSED, SIZE), memset(rig.range, REUSED, SIZE);
    CHECK(!madvise(rig.loan, SIZE, MADV_DONTNEED));
}

TEST(a_child_has_pages_and_locks_of_its_own)
{
    make_private_regions(), set_up_server(NULL), set_up_client(NULL);
    CHECK(passes_in_child(locks_for_itself));
    pid_t child = fork();
    if (!child)
        alarm(60), pause();
    moves_both_ways(SIZE);
    CHECK(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
}

static char client_memory[SUMRDMA_CLIENT_BYTES];

static void uses_the_neighbours(void)
{
    CHECK(rig.loan[-1] == 1 && rig.loan[rig.size] == 2 && rig.range[-1] == 3);
    OK(sumrdma_client_close(rig.client));
    memset(client_memory, 0, sizeof client_memory);
}

TEST(under_fork_safety_a_child_keeps_what_shares_a_page_with_a_region)
{
    setenv("RDMAV_FORK_SAFE", "1", 1);
    make_private_regions();
    rig.loan += 100, rig.range += 100, rig.size -= 200;
    rig.loan[-1] = 1, rig.loan[rig.size] = 2, rig.range[-1] = 3;
    set_up_server(NULL);
    rig.client = sumrdma_client_init(client_memory, sizeof client_memory, NULL);
    OK(sumrdma_client_register(rig.client, rig.loan, rig.size, BOTH_WAYS));
    for (int round = 0; round < 2; round++) {
        connect_client();
        CHECK(passes_in_child(uses_the_neighbours));
        moves_both_ways(rig.size);
        OK(sumrdma_submit_disconnect(rig.client, 0));
        OK(next_result());
        CHECK(passes_in_child(uses_the_neighbours));
    }
    OK(sumrdma_client_close(rig.client));
}

static void lacks_the_region(void)
{
    CHECK(msync(rig.range, PAGE, MS_ASYNC) && errno == ENOMEM);
}

TEST(the_programs_own_dontfork_stays)
{
    make_private_regions();
    CHECK(!madvise(rig.range, SIZE, MADV_DONTFORK));
    set_up_server(NULL);
    CHECK(passes_in_child(lacks_the_region));
    OK(sumrdma_server_close(rig.server));
    CHECK(passes_in_child(lacks_the_region));
}
