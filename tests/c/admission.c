/* Who gets in: newcomers to a busy server do, and peers that lack part of the wire do not. */
#include "framed.h"
#include <poll.h>

enum { BUSY = 10, AT_ONCE = 30, HANDLER_US = 20000 };

static sumrdma_client *busy[BUSY];
static atomic_int is_over;

static int slow_echo(void *service, sumrdma_request *request)
{
    usleep(HANDLER_US);
    return service_call(service, request);
}

static void *keep_busy(void *unused)
{
    struct pollfd news[BUSY];
    for (int i = 0; i < BUSY; i++)
        news[i] = (struct pollfd){sumrdma_client_fd(busy[i]), POLLIN, 0};
    for (uint64_t tag = 0; !is_over; poll(news, BUSY, 100)) {
        for (int i = 0; i < BUSY; i++) {
            sumrdma_completion done[32];
            for (size_t n = 0, count = polled(busy[i], done, LENGTH(done)); n < count; n++)
                is_echo(done[n], 64);
            int result;
            while (!(result = submit_filled(busy[i], ECHO, 64, tag)))
                tag++;
            EQUAL(result, SUMRDMA_AGAIN);
        }
    }
    return unused;
}

static void *add_as_the_original_does(void *address)
{
    EQUAL(classic_add(address, ORIGINAL, 123, 456), 579);
    return NULL;
}

TEST(a_busy_server_admits_a_large_newcomer_and_a_classic_client_behind_it)
{
    sumrdma_options *large = OPTIONS(.clients = BUSY + 2, .frames = 16, .message_size = 1 << 20);
    struct service *service = new_service(large);
    OK(sumrdma_on_call(service->server, slow_echo, service));
    resume(service);
    for (int i = 0; i < BUSY; i++)
        busy[i] = connected(service->address, OPTIONS(.message_size = 64, .timeout_ms = 60000));
    pthread_t load = spawn(keep_busy, NULL);
    EVENTUALLY(service->calls > BUSY);

    sumrdma_client *newcomer = new_client(large);
    int before = service->calls;
    OK(sumrdma_submit_connect(newcomer, service->address, 0));
    stays_quiet(newcomer, 20);
    pthread_t classic = spawn(add_as_the_original_does, service->address);
    completes(newcomer, 0, SUMRDMA_OK);
    CHECK(service->calls > before);
    adds(newcomer);
    pthread_join(classic, NULL);
    is_over = 1;
    pthread_join(load, NULL);
}

/* The frames ahead of its sum take nearly three times the server's timeout. */
TEST(a_classic_client_that_waits_in_line_is_not_taken_for_silent)
{
    struct service *service = new_service(OPTIONS(.timeout_ms = 1000));
    OK(sumrdma_on_call(service->server, slow_echo, service));
    resume(service);
    for (int i = 0; i < BUSY; i++) {
        busy[i] = connected(service->address, OPTIONS(.timeout_ms = 60000));
        for (uint64_t tag = 0; tag < 14; tag++)
            OK(submit_filled(busy[i], ECHO, 8, tag));
    }
    struct plain classic;
    CHECK(plain_connect(&classic, service->address, NULL, 0));
    for (int i = 0; i < BUSY; i++)
        OK(sumrdma_flush(busy[i]));
    EVENTUALLY(service->calls);
    plain_receive(&classic, 64, 4);
    memcpy(classic.buffer, (uint32_t[]){htobe32(123), htobe32(456)}, 8);
    plain_post(&classic, IBV_WR_RDMA_WRITE, 0, 8, 0, 0);
    plain_post(&classic, IBV_WR_SEND, 8, 1, 0, 0);
    EVENTUALLY(service->sums || service->events[SUMRDMA_EVENT_DISCONNECTED]);
    EQUAL(service->sums, 1);
    EQUAL(plain_await_message(&classic).status, IBV_WC_SUCCESS);
    EQUAL(be32toh(*(uint32_t *)(classic.buffer + 64)), 579);
    plain_close(&classic);
}

/* Gives the number of connects that failed. The clients have the default timeout. */
static int connect_at_once(const char *address)
{
    sumrdma_client *clients[AT_ONCE];
    struct pollfd news[AT_ONCE];
    int failed = 0;
    for (int i = 0; i < AT_ONCE; i++) {
        clients[i] = new_client(NULL);
        news[i] = (struct pollfd){sumrdma_client_fd(clients[i]), POLLIN, 0};
    }
    for (int i = 0; i < AT_ONCE; i++)
        OK(sumrdma_submit_connect(clients[i], address, 0));
    for (int ended = 0; ended < AT_ONCE;) {
        CHECK(poll(news, AT_ONCE, 30000) > 0);
        for (int i = 0; i < AT_ONCE; i++) {
            sumrdma_completion done;
            if (news[i].revents && polled(clients[i], &done, 1)) {
                failed += done.result != SUMRDMA_OK;
                ended++;
            }
        }
    }
    return failed;
}

/* Together the busy clients keep five seconds of work waiting. */
TEST(long_sixty_connects_succeed_and_twenty_idle_clients_survive_a_server_that_is_never_idle)
{
    enum { DEEP = 26, IDLE = 20, NEWCOMERS = 60, SECONDS = 60 };
    struct service *service = new_service(OPTIONS(.clients = 100, .frames = DEEP, .message_size = 64, .timeout_ms = 1000));
    OK(sumrdma_on_call(service->server, slow_echo, service));
    resume(service);
    sumrdma_client *idle[IDLE];
    for (int i = 0; i < IDLE; i++)
        idle[i] = connected(service->address, NULL);
    for (int i = 0; i < BUSY; i++)
        busy[i] = connected(service->address, OPTIONS(.frames = DEEP, .timeout_ms = 60000));
    double start = seconds();
    pthread_t load = spawn(keep_busy, NULL);

    int failed = 0, lost = 0;
    for (int started = 0; started < NEWCOMERS; started += AT_ONCE) {
        sleep(10);
        failed += connect_at_once(service->address);
    }
    while (seconds() < start + SECONDS)
        sleep(1);
    for (int i = 0; i < IDLE; i++)
        lost += sumrdma_add(idle[i], 1, 2, &(uint32_t){0}) != SUMRDMA_OK;
    int drops = service->events[SUMRDMA_EVENT_DISCONNECTED];
    is_over = 1;
    pthread_join(load, NULL);
    printf("   beside %d slow requests, %d connects failed, %d idle clients got no sum, and the server dropped %d\n",
           service->calls, failed, lost, drops);
    CHECK(!failed && !lost && !drops);
}

/* The abilities of an answer are write with immediate, and that with the extension. */
#define NO_EXTENSION "sumrdma\1\1\1\4\0\0\20\0\0"
#define NO_CANCELS "sumrdma\1\1\3\4\0\0\20\0\0"

TEST(on_roce_a_client_without_the_extension_is_refused_and_the_log_says_to_upgrade_it)
{
    struct service *service = start_service(NULL);
    /* The second claims the extension, and lacks its sizes. */
    const char *offers[] = {NO_EXTENSION, TERMS};
    for (int i = 0; i < (int)LENGTH(offers); i++) {
        struct plain old;
        CHECK(!plain_connect(&old, service->address, offers[i], 16));
        CHECK(!memcmp(old.private, "sumrdma\3", 8));
        plain_close(&old);
        EVENTUALLY(service->events[SUMRDMA_EVENT_REFUSED] == i + 1);
        EQUAL(service->last_result, SUMRDMA_REFUSED);
        SAYS(service->last_reason, "upgrade");
    }
    adds(connected(service->address, NULL));
}

static void is_refused(const char *answer, const char *words)
{
    struct plain listener, old;
    sumrdma_client *client = new_client(NULL);
    OK(sumrdma_submit_connect(client, at_port(plain_listen(&listener, host, 0)), 0));
    poll_until_heard(client, &listener);
    plain_request(&listener, &old);
    plain_accept(&old, answer, 32);
    completes(client, 0, SUMRDMA_REFUSED);
    SAYS(sumrdma_client_error(client), words);
    plain_close(&old);
    plain_close(&listener);
    OK(sumrdma_connect(client, start_service(NULL)->address));
    adds(client);
}

TEST(on_roce_a_server_without_the_extension_is_refused_and_the_line_says_to_upgrade_it)
{
    is_refused(NO_EXTENSION, "upgrade");
}

TEST(on_roce_a_server_without_cancels_is_refused_with_the_reason)
{
    is_refused(NO_CANCELS, "cancels");
}
