/* A server under load is drained, and another takes its port while it still finishes its work. */
#include "keeper.h"
#include <poll.h>

enum { REPLACEMENTS = 20, CLIENTS = 3, REQUESTS_A_SERVER = 300, LARGEST = 1000 };
enum { OPEN = 1, SERVED, NOT_SERVED };
#define CONNECT_TAG UINT64_MAX

/* For each tag: how often a handler saw it, and what its client was told. */
static atomic_uchar seen[1000000];
static uint8_t told[LENGTH(seen)];
static atomic_int is_over;

static struct generation {
    sumrdma_server *server;
    int calls, kept_count, is_drained;
    sumrdma_request kept[1024];
} generations[REPLACEMENTS + 1];
static char address[80];

static size_t size_of(uint64_t tag)
{
    return 8 + tag * 37 % (tag % 5 ? 50 : LARGEST - 8);
}

/* A third of the requests are kept. The drain starts in the middle of some frame. */
static int on_call(void *userdata, sumrdma_request *request)
{
    struct generation *generation = userdata;
    uint64_t tag = *(const uint64_t *)request->data;
    CHECK(generation->calls < REQUESTS_A_SERVER);
    seen[tag]++;
    if (++generation->calls == REQUESTS_A_SERVER)
        OK(sumrdma_server_drain(generation->server, FOREVER));
    fill(request->reply, request->size, tag);
    request->reply_size = request->size;
    if (tag % 3)
        return SUMRDMA_OK;
    OK(sumrdma_keep(generation->server, request));
    generation->kept[generation->kept_count++] = *request;
    return SUMRDMA_LATER;
}

static void start(struct generation *generation, const char *where)
{
    generation->server = new_server(OPTIONS(.clients = 2 * CLIENTS, .timeout_ms = 60000));
    OK(sumrdma_on_call(generation->server, on_call, generation));
    if (sumrdma_listen(generation->server, where))
        FAIL("%s", sumrdma_server_error(generation->server));
}

static void *serve_all(void *unused)
{
    for (int newest = 0, drained = 0; drained < (int)LENGTH(generations);) {
        struct pollfd news[LENGTH(generations)];
        size_t running = 0;
        for (struct generation *each = generations; each <= &generations[newest]; each++) {
            if (each->is_drained)
                continue;
            while (each->kept_count) {
                sumrdma_request *request = &each->kept[--each->kept_count];
                OK(sumrdma_finish(each->server, request->ticket, SUMRDMA_OK, request->size));
            }
            int result = sumrdma_server_poll(each->server);
            if (each == &generations[newest] && each->calls == REQUESTS_A_SERVER && newest < REPLACEMENTS)
                start(&generations[++newest], address);
            if (result == SUMRDMA_DRAINED) {
                OK(sumrdma_server_close(each->server));
                each->is_drained = 1;
                drained++;
            } else {
                OK(result);
                news[running++] = (struct pollfd){sumrdma_server_fd(each->server), POLLIN, 0};
            }
        }
        poll(news, running, 5);
    }
    is_over = 1;
    return unused;
}

struct caller {
    sumrdma_client *client;
    enum { IDLE, CONNECTING, CONNECTED } state;
    size_t in_flight;
};

static uint64_t next_tag;

static void take_completions(struct caller *caller)
{
    sumrdma_completion done[64];
    size_t count = polled(caller->client, done, LENGTH(done));
    for (size_t i = 0; i < count; i++) {
        if (done[i].tag == CONNECT_TAG) {
            /* It fails if it comes between two servers. */
            caller->state = done[i].result ? IDLE : CONNECTED;
            continue;
        }
        EQUAL(told[done[i].tag], OPEN);
        if (done[i].result != SUMRDMA_NOT_SERVED)
            is_echo(done[i], size_of(done[i].tag));
        told[done[i].tag] = done[i].result ? NOT_SERVED : SERVED;
        caller->in_flight--;
    }
}

static void keep_busy(struct caller *caller)
{
    while (caller->state == CONNECTED) {
        uint64_t request[LARGEST / 8] = {next_tag};
        CHECK(next_tag < LENGTH(told));
        int result = sumrdma_submit(caller->client, ECHO, request, size_of(next_tag), size_of(next_tag), next_tag);
        if (result == SUMRDMA_AGAIN)
            return;
        if (result) {
            EQUAL(result, SUMRDMA_NOT_SERVED);
            caller->state = IDLE;
        } else {
            told[next_tag++] = OPEN;
            caller->in_flight++;
        }
    }
    if (caller->state == IDLE && !caller->in_flight) {
        OK(sumrdma_submit_connect(caller->client, address, CONNECT_TAG));
        caller->state = CONNECTING;
    }
}

TEST(each_request_is_served_once_or_reported_as_not_served_through_20_replacements)
{
    start(generations, at_port(0));
    strcpy(address, sumrdma_server_address(generations->server));
    pthread_t servers = spawn(serve_all, NULL);
    struct caller callers[CLIENTS];
    struct pollfd news[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        callers[i] = (struct caller){.client = new_client(OPTIONS(.timeout_ms = 60000))};
        news[i] = (struct pollfd){sumrdma_client_fd(callers[i].client), POLLIN, 0};
    }
    OK(sumrdma_set_deadline(callers[0].client, FOREVER));
    for (size_t in_flight = 0; !is_over || in_flight; poll(news, CLIENTS, 100)) {
        in_flight = 0;
        for (int i = 0; i < CLIENTS; i++) {
            take_completions(&callers[i]);
            keep_busy(&callers[i]);
            in_flight += callers[i].in_flight;
        }
    }
    pthread_join(servers, NULL);

    size_t served = 0;
    for (uint64_t tag = 0; tag < next_tag; tag++) {
        EQUAL(told[tag], seen[tag] ? SERVED : NOT_SERVED);
        CHECK(seen[tag] <= 1);
        served += seen[tag];
    }
    printf("   %zu requests were served, and %zu were not\n", served, (size_t)next_tag - served);
    CHECK(served == LENGTH(generations) * REQUESTS_A_SERVER && next_tag > served);
}
