/* Eight workers, while clients cancel and vanish. The long test is for `make test-all`. */
#include "keeper.h"
#include <poll.h>

enum { WORKERS = 8, STEADY_CLIENTS = 3, SLOTS = 16, LARGEST = 40 };

static sumrdma_server *server;
static atomic_long keeps, finishes, unwanted;

/* It has room for every request that the server can hold: a frame has up to 256 of these. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t news;
    sumrdma_request requests[SLOTS * 4 * 256];
    size_t put, taken;
    int closed;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .news = PTHREAD_COND_INITIALIZER};

/* A request is its tag, and then bytes made from that. Its reply is other bytes made from it. */
static size_t request_size(uint64_t tag)
{
    return 8 + tag % (LARGEST - 7);
}

static size_t reply_size(uint64_t tag)
{
    return tag % (LARGEST + 1);
}

static int hand_over(void *userdata, sumrdma_request *request)
{
    (void)userdata;
    OK(sumrdma_keep(server, request));
    keeps++;
    pthread_mutex_lock(&queue.lock);
    CHECK(queue.put - queue.taken < LENGTH(queue.requests));
    queue.requests[queue.put++ % LENGTH(queue.requests)] = *request;
    pthread_mutex_unlock(&queue.lock);
    pthread_cond_signal(&queue.news);
    return SUMRDMA_LATER;
}

static int take(sumrdma_request *request)
{
    pthread_mutex_lock(&queue.lock);
    while (queue.taken == queue.put && !queue.closed)
        pthread_cond_wait(&queue.news, &queue.lock);
    int found = queue.taken < queue.put;
    if (found)
        *request = queue.requests[queue.taken++ % LENGTH(queue.requests)];
    pthread_mutex_unlock(&queue.lock);
    return found;
}

/* The method says how long to dawdle, so that clients give up while their buffers are in use. */
static void *work(void *unused)
{
    for (sumrdma_request request; take(&request); finishes++) {
        uint64_t tag = *(const uint64_t *)request.data;
        CHECK(request.size == request_size(tag) && request.reply_capacity == LARGEST);
        fill(request.reply, LARGEST, ~tag);
        if (request.method > 1)
            usleep(request.method);
        CHECK(*(const uint64_t *)request.data == tag && is_filled((const char *)request.data + 8, request.size - 8, tag));
        CHECK(is_filled(request.reply, LARGEST, ~tag));
        int wanted = sumrdma_wanted(server, request.ticket);
        int result = sumrdma_finish(server, request.ticket, SUMRDMA_OK, reply_size(tag));
        CHECK(result == SUMRDMA_GONE || (result == SUMRDMA_OK && wanted == SUMRDMA_OK));
        unwanted += result == SUMRDMA_GONE;
    }
    return unused;
}

/* Tags are never used twice, and each is open from its submit until its completion. */
static uint64_t next_tag;
static uint8_t is_open[4000000];
static long cancelled, vanished;

static int submit(sumrdma_client *client, uint32_t method)
{
    uint64_t request[LARGEST / 8] = {next_tag};
    CHECK(next_tag < LENGTH(is_open));
    fill(request + 1, LARGEST - 8, next_tag);
    int result = sumrdma_submit(client, method, request, request_size(next_tag), LARGEST, next_tag);
    CHECK(result == SUMRDMA_OK || result == SUMRDMA_AGAIN);
    if (!result)
        is_open[next_tag++] = 1;
    return !result;
}

static size_t check_completions(sumrdma_client *client, int may_be_cancelled)
{
    sumrdma_completion done[400];
    size_t count = polled(client, done, LENGTH(done));
    for (size_t i = 0; i < count; i++) {
        CHECK(is_open[done[i].tag]--);
        if (may_be_cancelled && done[i].result == SUMRDMA_CANCELLED) {
            cancelled++;
            continue;
        }
        OK(done[i].result);
        CHECK(done[i].reply_size == reply_size(done[i].tag) && is_filled(done[i].reply, done[i].reply_size, ~done[i].tag));
    }
    return count;
}

static void cancel_some(sumrdma_client *client)
{
    static uint64_t last;
    if (last && is_open[last] && random() % 4) {
        int result = sumrdma_cancel(client, last);
        CHECK(result == SUMRDMA_OK || result == SUMRDMA_GONE);
    }
    check_completions(client, 1);
    if (submit(client, 1 + random() % 30000))
        last = next_tag - 1;
}

/* Leaves once the workers have some of its requests, and comes back. */
static void vanish(const char *address)
{
    static char memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_client *client = sumrdma_client_init(memory, sizeof memory, OPTIONS(.timeout_ms = FOREVER));
    OK(sumrdma_connect(client, address));
    for (int i = 0; i < 20; i++)
        submit(client, i % 10 ? 1 : 50000);
    adds(client);
    OK(sumrdma_client_close(client));
    vanished++;
}

static void finish_so_many(long total, long between_vanishings)
{
    sumrdma_options *options = OPTIONS(.clients = SLOTS, .timeout_ms = 60000);
    struct service *service = new_service(options);
    server = service->server;
    OK(sumrdma_on_call(server, hand_over, NULL));
    resume(service);
    pthread_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        workers[i] = spawn(work, NULL);
    sumrdma_client *steady[STEADY_CLIENTS], *fickle = connected_with_deadline(service->address, options, FOREVER);
    struct pollfd news[STEADY_CLIENTS + 1] = {[STEADY_CLIENTS] = {sumrdma_client_fd(fickle), POLLIN, 0}};
    for (int i = 0; i < STEADY_CLIENTS; i++) {
        steady[i] = connected(service->address, options);
        news[i] = (struct pollfd){sumrdma_client_fd(steady[i]), POLLIN, 0};
    }

    for (long sent = 0, checked = 0; checked < total;) {
        for (int i = 0; i < STEADY_CLIENTS; i++) {
            checked += check_completions(steady[i], 0);
            while (sent < total && submit(steady[i], 1))
                sent++;
            OK(sumrdma_flush(steady[i]));
        }
        cancel_some(fickle);
        if (checked / between_vanishings > vanished)
            vanish(service->address);
        CHECK(checked == total || poll(news, LENGTH(news), 60000) > 0);
    }

    /* The drain ends only if every frame and every slot has come back. */
    for (int i = 0; i < STEADY_CLIENTS; i++)
        OK(sumrdma_client_close(steady[i]));
    OK(sumrdma_client_close(fickle));
    drain(service, 1000 * FOREVER);
    await_end(service);
    pthread_mutex_lock(&queue.lock);
    queue.closed = 1;
    pthread_mutex_unlock(&queue.lock);
    pthread_cond_broadcast(&queue.news);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    printf("   %ld finished, %ld of them unwanted; %ld cancelled; %ld clients vanished\n", finishes, unwanted, cancelled, vanished);
    CHECK(finishes == keeps && finishes > total && unwanted > 0 && cancelled > 0 && vanished > 0);
}

TEST(quick_20000_requests)
{
    finish_so_many(20000, 2000);
}

TEST(long_a_million_requests)
{
    finish_so_many(1000000, 10000);
}
