/* Both ends of the test of wrong bytes on a lossy link. Each checks every byte that it is given.
 *   lossy WAY ADDRESS              serves until SIGTERM
 *   lossy WAY ADDRESS REQUESTS     goes on until so many have their reply
 * A request starts with its tag, and the tag gives its size, its other bytes and its reply. The way is
 * "frames", or "loans": then only the tag is sent, and the server pulls the request and pushes the reply. */
#include "../plain/check.h"
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sumrdma.h>

/* A client whose disconnect was lost holds its slot for a while. */
enum { CLIENTS = 24, SLOTS = 10 * CLIENTS, FRAMES = 16, LARGEST = 4096, METHOD = 1, MOST_TAGS = 1 << 24 };
enum direction { REQUEST, REPLY };

/* For each tag, whether the client waits for it, or whether the server has seen it. */
static uint8_t marked[MOST_TAGS];

/* The parts of a region. */
struct part {
    uint64_t words[LARGEST / 8], tag;
    enum { FREE, ASKED, ANSWERED } state;
};

static int lends;
enum { BOTH_WAYS = SUMRDMA_READABLE | SUMRDMA_WRITABLE };

static struct part *free_part(struct part *parts, int count)
{
    for (int i = 0; i < count; i++)
        if (parts[i].state == FREE)
            return &parts[i];
    return NULL;
}

static int ack_timeout(void)
{
    return getenv("ACK_TIMEOUT") ? atoi(getenv("ACK_TIMEOUT")) : 0;
}

static uint64_t mix(uint64_t bits)
{
    bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 29) * 0xd6e8feb86659fd93;
    return bits ^ bits >> 32;
}

/* Writes a tag's message, and gives its size. Most fill a frame, as only a message of several packets
 * can be spliced, and a splice with one of the same size shows in no length. */
static size_t message(uint64_t words[LARGEST / 8], uint64_t tag, enum direction direction)
{
    uint64_t seed = mix(2 * tag + direction + 1);
    size_t size = seed % 8 < 5 ? LARGEST : 8 + seed / 8 % (seed % 8 == 5 ? 64 : LARGEST - 8);
    words[0] = tag;
    for (size_t i = 1; i < (size + 7) / 8; i++)
        words[i] = mix(seed + i);
    return size;
}

static size_t size_of(uint64_t tag, enum direction direction)
{
    return message((uint64_t[LARGEST / 8]){0}, tag, direction);
}

static void verify(const void *bytes, size_t size, uint64_t tag, enum direction direction)
{
    uint64_t expected[LARGEST / 8];
    if (size != message(expected, tag, direction) || memcmp(bytes, expected, size))
        FAIL("wrong bytes in the %s of tag %llu", direction == REPLY ? "reply" : "request", (unsigned long long)tag);
}

static int damaged, timed_out, broken;

/* Counts the end of a connection. Loss is no fault of the peer's. */
static void count_failure(int result, const char *line)
{
    if (strstr(line, "link damaged")) {
        EQUAL(result, SUMRDMA_SYSTEM);
        damaged++;
    } else if (result == SUMRDMA_TIMEOUT) {
        timed_out++;
    } else if (result == SUMRDMA_DISCONNECTED || result == SUMRDMA_SYSTEM) {
        broken++;
    } else {
        FAIL("result %d: %s", result, line);
    }
}

static sumrdma_server *server;
static long served;

static int on_call(void *unused, sumrdma_request *request)
{
    (void)unused;
    uint64_t reply[LARGEST / 8];
    CHECK(request->method == METHOD && request->size >= 8);
    uint64_t tag = *(const uint64_t *)request->data;
    verify(request->data, request->size, tag, REQUEST);
    CHECK(tag < MOST_TAGS && !marked[tag]++);
    request->reply_size = message(reply, tag, REPLY);
    EQUAL(request->reply_capacity, request->reply_size);
    memcpy(request->reply, reply, request->reply_size);
    served++;
    return SUMRDMA_OK;
}

static struct part ranges[SLOTS * FRAMES];

static int on_loan(void *unused, sumrdma_request *request)
{
    (void)unused;
    struct part *part = free_part(ranges, SLOTS * FRAMES);
    CHECK(part && request->method == METHOD && request->size == 8 && request->loan_size == LARGEST);
    part->tag = *(const uint64_t *)request->data, part->state = ASKED;
    CHECK(part->tag < MOST_TAGS && !marked[part->tag]++ && !sumrdma_keep(server, request));
    CHECK(!sumrdma_pull(server, request->ticket, 0, part->words, size_of(part->tag, REQUEST), part - ranges));
    return SUMRDMA_LATER;
}

static void on_moved(void *unused, sumrdma_ticket ticket, uint64_t index, int result)
{
    (void)unused;
    struct part *part = &ranges[index];
    CHECK(part->state != FREE);
    if (!result && part->state == ASKED) {
        verify(part->words, size_of(part->tag, REQUEST), part->tag, REQUEST);
        part->state = ANSWERED, served++;
        if (!(result = sumrdma_push(server, ticket, 0, part->words, message(part->words, part->tag, REPLY), index)))
            return;
    }
    part->state = FREE;
    sumrdma_finish(server, ticket, result ? SUMRDMA_HANDLER_ERROR : SUMRDMA_OK, 0);
}

static int on_connection(void *unused, const sumrdma_event *event)
{
    (void)unused;
    if (event->kind == SUMRDMA_EVENT_DISCONNECTED)
        count_failure(event->result, event->reason);
    return 0;
}

static void stop(int signal)
{
    (void)signal;
    sumrdma_server_stop(server);
}

static void serve(const char *address)
{
    sumrdma_options options = {.size = sizeof options, .clients = SLOTS, .frames = FRAMES, .ack_timeout = ack_timeout()};
    size_t size = sumrdma_server_bytes(&options);
    CHECK((server = sumrdma_server_init(malloc(size), size, &options)));
    CHECK(!sumrdma_on_call(server, lends ? on_loan : on_call, NULL));
    CHECK(!sumrdma_on_connection(server, on_connection, NULL));
    if (lends) {
        CHECK(!sumrdma_server_register(server, ranges, sizeof ranges, BOTH_WAYS));
        CHECK(!sumrdma_on_moved(server, on_moved, NULL));
    }
    signal(SIGTERM, stop);
    CHECK(!sumrdma_listen(server, address) && !sumrdma_serve(server));
    printf("   the server checked %ld requests; connections: %d damaged, %d timed out, %d closed or broken\n", served,
           damaged, timed_out, broken);
    CHECK(!sumrdma_server_close(server));
}

struct asker {
    sumrdma_client *client;
    enum { DOWN, CONNECTING, UP, FAILING } state;
    int in_flight;
    struct part loans[FRAMES];
};

static uint64_t next_tag;
static long answered, failed, in_flight;

static void note_failure(struct asker *asker, int result)
{
    if (asker->state == UP)
        count_failure(result, sumrdma_client_error(asker->client));
    asker->state = FAILING;
}

static int submit(struct asker *asker, uint64_t tag)
{
    uint64_t words[LARGEST / 8];
    if (!lends)
        return sumrdma_submit(asker->client, METHOD, words, message(words, tag, REQUEST), size_of(tag, REPLY), tag);
    struct part *loan = free_part(asker->loans, FRAMES);
    if (!loan)
        return SUMRDMA_AGAIN;
    message(loan->words, tag, REQUEST);
    int result = sumrdma_submit_lending(asker->client, METHOD, &tag, 8, loan->words, LARGEST, 0, tag);
    loan->tag = tag, loan->state = result ? FREE : ASKED;
    return result;
}

/* Frees a completion's loan, and makes that its reply. */
static void take_back(struct asker *asker, sumrdma_completion *done)
{
    struct part *loan = asker->loans;
    while (loan->state == FREE || loan->tag != done->tag)
        CHECK(++loan < asker->loans + FRAMES);
    loan->state = FREE;
    done->reply = loan->words, done->reply_size = size_of(done->tag, REPLY);
}

static void take_completions(struct asker *asker)
{
    sumrdma_completion done[64];
    size_t count;
    EQUAL(sumrdma_client_poll(asker->client, done, 64, &count), SUMRDMA_OK);
    for (size_t i = 0; i < count; i++) {
        CHECK(done[i].result != SUMRDMA_PROTOCOL);
        if (asker->state == CONNECTING) {
            asker->state = done[i].result ? DOWN : UP;
            continue;
        }
        CHECK(done[i].tag < next_tag && marked[done[i].tag]-- == 1);
        asker->in_flight--, in_flight--;
        if (lends)
            take_back(asker, &done[i]);
        if (done[i].result) {
            note_failure(asker, done[i].result);
            failed++;
        } else {
            verify(done[i].reply, done[i].reply_size, done[i].tag, REPLY);
            answered++;
        }
    }
}

static void submit_more(struct asker *asker, const char *address, long wanted)
{
    while (asker->state == UP && answered + in_flight < wanted) {
        int result = submit(asker, next_tag);
        if (result == SUMRDMA_AGAIN)
            break;
        if (result) {
            note_failure(asker, result);
            break;
        }
        CHECK(next_tag < MOST_TAGS);
        marked[next_tag++] = 1;
        asker->in_flight++, in_flight++;
    }
    if (asker->state == DOWN || (asker->state == FAILING && !asker->in_flight)) {
        if (sumrdma_submit_connect(asker->client, address, 0))
            FAIL("%s", sumrdma_client_error(asker->client));
        asker->state = CONNECTING;
    }
}

static void ask(const char *address, long wanted)
{
    sumrdma_options options = {.size = sizeof options, .frames = FRAMES, .ack_timeout = ack_timeout()};
    size_t size = sumrdma_client_bytes(&options);
    static struct asker askers[CLIENTS];
    struct pollfd news[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        askers[i].client = sumrdma_client_init(malloc(size), size, &options);
        if (lends)
            CHECK(!sumrdma_client_register(askers[i].client, askers[i].loans, sizeof askers[i].loans, BOTH_WAYS));
        news[i] = (struct pollfd){sumrdma_client_fd(askers[i].client), POLLIN, 0};
    }
    for (double last_reply = seconds(); answered < wanted;) {
        long before = answered;
        for (int i = 0; i < CLIENTS; i++) {
            if (news[i].revents)
                take_completions(&askers[i]);
            submit_more(&askers[i], address, wanted);
        }
        if (answered > before)
            last_reply = seconds();
        CHECK(seconds() < last_reply + 60 && poll(news, CLIENTS, 100) >= 0);
    }
    CHECK(!memchr(marked, 1, next_tag));
    printf("   %ld right replies and %ld failed requests; connections: %d damaged, %d timed out, %d closed or broken\n",
           answered, failed, damaged, timed_out, broken);
    for (int i = 0; i < CLIENTS; i++)
        CHECK(!sumrdma_client_close(askers[i].client));
}

int main(int argc, char **argv)
{
    CHECK(argc == 3 || argc == 4);
    lends = !strcmp(argv[1], "loans");
    if (argc == 3)
        serve(argv[2]);
    else
        ask(argv[2], atol(argv[3]));
    return 0;
}
