#include "harness.h"
#include <dirent.h>
#include <poll.h>
#include <sys/wait.h>

const char *host;

static struct {
    char name[128];
    void (*run)(void);
} tests[1024];
static size_t test_count;

static struct {
    void *memory, *client, *server, *pool;
} objects[4096];
static atomic_size_t object_count;

void add_test(const char *file, const char *name, void (*run)(void))
{
    file = strrchr(file, '/') + 1;
    CHECK(test_count < LENGTH(tests));
    snprintf(tests[test_count].name, sizeof tests->name, "%.*s/%s", (int)strlen(file) - 2, file, name);
    tests[test_count++].run = run;
}

const char *at_port(int port)
{
    static char address[80];
    snprintf(address, sizeof address, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
    return address;
}

void shell(const char *command)
{
    if (system(command))
        FAIL("failed: %s", command);
}

int open_descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

pthread_t spawn(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, run, argument));
    return thread;
}

static void *new_object(size_t size, const sumrdma_options *options, int is_server)
{
    size_t index = object_count++, shift = 1 + index % 15;
    CHECK(size && index < LENGTH(objects));
    char *memory = objects[index].memory = malloc(size + shift);
    memset(memory, 0xa5, size < 1 << 20 ? size : 1 << 20);
    if (is_server)
        return objects[index].server = sumrdma_server_init(memory + shift, size, options);
    return objects[index].client = sumrdma_client_init(memory + shift, size, options);
}

sumrdma_client *new_client(const sumrdma_options *options)
{
    return new_object(sumrdma_client_bytes(options), options, 0);
}

sumrdma_server *new_server(const sumrdma_options *options)
{
    return new_object(sumrdma_server_bytes(options), options, 1);
}

sumrdma_pool *new_pool(size_t regions, const char *address, int role)
{
    size_t index = object_count++, shift = 1 + index % 15, size = sumrdma_pool_bytes(regions);
    CHECK(size && index < LENGTH(objects));
    char *memory = objects[index].memory = memset(malloc(size + shift), 0xa5, size + shift);
    if (!(objects[index].pool = sumrdma_pool_init(memory + shift, size, address, role)))
        FAIL("%s", sumrdma_pool_error(NULL));
    return objects[index].pool;
}

sumrdma_client *connected(const char *address, const sumrdma_options *options)
{
    sumrdma_client *client = new_client(options);
    if (sumrdma_connect(client, address))
        FAIL("%s", sumrdma_client_error(client));
    return client;
}

void adds(sumrdma_client *client)
{
    uint32_t a = random(), b = random() * 2, sum;
    if (sumrdma_add(client, a, b, &sum))
        FAIL("%s", sumrdma_client_error(client));
    EQUAL(sum, a + b);
}

sumrdma_completion next_completion(sumrdma_client *client)
{
    sumrdma_completion completion;
    for (size_t count = 0; !count;) {
        EQUAL(poll(&(struct pollfd){sumrdma_client_fd(client), POLLIN, 0}, 1, 30000), 1);
        OK(sumrdma_client_poll(client, &completion, 1, &count));
    }
    return completion;
}

sumrdma_completion completes(sumrdma_client *client, uint64_t tag, int result)
{
    sumrdma_completion completion = next_completion(client);
    EQUAL(completion.result, result);
    EQUAL(completion.tag, tag);
    return completion;
}

size_t polled(sumrdma_client *client, sumrdma_completion *completions, size_t capacity)
{
    size_t count;
    OK(sumrdma_client_poll(client, completions, capacity, &count));
    return count;
}

void stays_quiet(sumrdma_client *client, int milliseconds)
{
    double end = seconds() + milliseconds / 1000.0;
    do {
        sumrdma_completion completion;
        if (polled(client, &completion, 1))
            FAIL("tag %llu completed with %d", (unsigned long long)completion.tag, completion.result);
    } while (seconds() < end && poll(&(struct pollfd){sumrdma_client_fd(client), POLLIN, 0}, 1, 10) >= 0);
}

int is_readable(int descriptor, int milliseconds)
{
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds) == 1;
}

static uint8_t pattern_at(size_t offset, uint64_t seed)
{
    return ((seed + 1) * 0x9e3779b97f4a7c15 + offset) * (2 * offset + 0x632be59bd9b4e019) >> 56;
}

void *fill(void *bytes, size_t size, uint64_t seed)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = pattern_at(i, seed);
    return bytes;
}

int is_filled(const void *bytes, size_t size, uint64_t seed)
{
    for (size_t i = 0; i < size; i++)
        if (((const uint8_t *)bytes)[i] != pattern_at(i, seed))
            return 0;
    return 1;
}

int submit_filled(sumrdma_client *client, uint32_t method, size_t size, uint64_t tag)
{
    uint8_t request[4096];
    CHECK(size <= sizeof request);
    return sumrdma_submit(client, method, fill(request, size, tag), size, size, tag);
}

void is_echo(sumrdma_completion completion, size_t size)
{
    OK(completion.result);
    EQUAL(completion.reply_size, size);
    if (!is_filled(completion.reply, size, completion.tag))
        FAIL("the reply to tag %llu has wrong bytes", (unsigned long long)completion.tag);
}

void poll_until_heard(sumrdma_client *client, struct plain *listener)
{
    struct pollfd request = {listener->channel->fd, POLLIN, 0};
    EVENTUALLY(!sumrdma_client_poll(client, NULL, 0, &(size_t){0}) && poll(&request, 1, 0) == 1);
}

static int passes(void (*run)(void))
{
    int status;
    pid_t child = fork();
    if (!child) {
        alarm(getenv("TEST_SECONDS") ? atoi(getenv("TEST_SECONDS")) : 240);
        run();
        for (size_t i = 0; i < object_count; i++)
            sumrdma_client_close(objects[i].client);
        stop_services();
        for (size_t i = 0; i < object_count; i++)
            sumrdma_server_close(objects[i].server);
        for (size_t i = 0; i < object_count; i++)
            sumrdma_pool_close(objects[i].pool), free(objects[i].memory);
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status))
        printf("   it was killed: %s\n", strsignal(WTERMSIG(status)));
    return status == 0;
}

/* Runs the tests whose names start with an argument. */
int main(int argc, char **argv)
{
    int failed = 0;
    CHECK((host = getenv("ADDR")));
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int argument = 1; argument < argc; argument++) {
        int found = 0;
        for (size_t i = 0; i < test_count; i++) {
            if (strncmp(tests[i].name, argv[argument], strlen(argv[argument])))
                continue;
            double start = seconds();
            int ok = passes(tests[i].run);
            printf("%s %s (%.1f s)\n", ok ? "ok" : "FAILED", tests[i].name, seconds() - start);
            found = 1, failed |= !ok;
        }
        if (!found)
            FAIL("no test is called %s", argv[argument]);
    }
    return failed;
}
