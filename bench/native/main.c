/* What the library itself costs, on the ideal NIC and a real CPU.
 *   native                    prints every row of the table; ROUNDS in the environment replaces 15
 *   native ROW                prints that row
 *   native WORK COUNT         makes so many requests and prints nothing, for callgrind or strace
 *   native --rows, --works    lists the names */
#include "ends.h"
#include "rows.h"
#include "timing.h"
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { DEFAULT_ROUNDS = 15 };

void *allocate_pages(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

__attribute__((noreturn)) static void refuse(const char *text, const char *expected)
{
    fprintf(stderr, "native: '%s' is not %s\n", text, expected);
    exit(2);
}

static long positive(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > INT32_MAX)
        refuse(text, "a number from 1 to 2147483647");
    return number;
}

static const struct work *find_work(const char *name)
{
    for (const struct work *work = works; work->name; work++)
        if (!strcmp(work->name, name))
            return work;
    refuse(name, "a work; see --works");
}

static const struct row *find_row(const char *name)
{
    for (const struct row *row = rows; row->work; row++)
        if (!strcmp(row->work, name))
            return row;
    refuse(name, "a row; see --rows");
}

static bool needs_newer_library(const struct work *work)
{
    return !newer.reserve && (work->in_place || work->travels_alone || work->frames);
}

static void print_row(const struct row *row)
{
    const struct work *work = find_work(row->work), *baseline = find_work(row->baseline);
    const char *setting = getenv("ROUNDS");
    long rounds = setting && *setting ? positive(setting) : DEFAULT_ROUNDS;
    if (needs_newer_library(work) || (work->way->place == ON_ANOTHER_CORE && !has_two_cores())) {
        printf("| %s | %s | | | | | needs %s |\n", row->title, row->baseline_title,
               needs_newer_library(work) ? "release 1.1" : "two cores");
        return;
    }
    struct times times = compare(work, baseline, row->count, rounds);
    double ratio = times.work / times.baseline;
    printf("| %s | %s | %.0f ns | %.0f ns | %.2f | ", row->title, row->baseline_title, times.work, times.baseline,
           ratio);
    if (row->target)
        printf("at most %g | %s |\n", row->target, ratio <= row->target ? "met" : "missed");
    else
        puts("none | |");
}

/* The ideal NIC's connections last as long as their process, so each row has a process of its own. */
static int print_rows(void)
{
    for (const struct row *row = rows; row->work; row++) {
        pid_t child = fork();
        if (child == 0) {
            print_row(row);
            exit(0);
        }
        int status;
        CHECK(child > 0 && waitpid(child, &status, 0) == child);
        if (status)
            FAIL("the row %s failed", row->work);
    }
    return 0;
}

static void run_work(const struct work *work, long count)
{
    if (needs_newer_library(work))
        refuse(work->name, "a work that this release of the library can do");
    time_round(work->way, work->way->set_up(work), count);
}

/* Each of the idle clients takes five. */
static void allow_many_descriptors(void)
{
    struct rlimit limit;
    CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = limit.rlim_max;
    CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
}

int main(int argc, char **argv)
{
    find_newer_functions();
    allow_many_descriptors();
    if (argc == 1)
        return print_rows();
    if (argc > 3)
        refuse(argv[3], "expected; give a ROW, or a WORK and a COUNT");
    if (argc == 3) {
        run_work(find_work(argv[1]), positive(argv[2]));
    } else if (!strcmp(argv[1], "--works")) {
        for (const struct work *work = works; work->name; work++)
            puts(work->name);
    } else if (!strcmp(argv[1], "--rows")) {
        for (const struct row *row = rows; row->work; row++)
            puts(row->work);
    } else {
        print_row(find_row(argv[1]));
    }
    return 0;
}
