/* Passes calls on to a back end and answers them later, from one epoll loop.
 *   proxy ADDRESS BACK_END */
#include <stdio.h>
#include <sumrdma.h>
#include <sys/epoll.h>

enum { WAITING = 1024, CONNECT = WAITING };
enum { BUSY = 503, BACK_END_DOWN = 502 };

static sumrdma_server *server;
static sumrdma_client *client;
static const char *back_end;

/* A request's tag is its place in `tickets`. */
static sumrdma_ticket tickets[WAITING];
static size_t free_tags[WAITING], free_count;

static int forward(void *userdata, sumrdma_request *request)
{
    (void)userdata;
    if (!free_count)
        return BUSY;
    size_t tag = free_tags[free_count - 1];
    int result = sumrdma_submit(client, request->method, request->data, request->size, request->reply_capacity, tag);
    if (result == SUMRDMA_AGAIN)
        return BUSY;
    if (result) {
        /* For later requests. It fails harmlessly while a connection is up or on its way. */
        sumrdma_submit_connect(client, back_end, CONNECT);
        return BACK_END_DOWN;
    }
    tickets[tag] = request->ticket;
    free_count--;
    return SUMRDMA_LATER;
}

static void pass_back(const sumrdma_completion *done)
{
    int answered = !done->result || done->result >= SUMRDMA_HANDLER_ERROR ||
                   done->result == SUMRDMA_UNKNOWN_METHOD || done->result == SUMRDMA_REPLY_TOO_BIG;
    if (!answered)
        fprintf(stderr, "%s\n", sumrdma_client_error(client));
    if (done->tag == CONNECT)
        return;
    sumrdma_reply(server, tickets[done->tag], answered ? done->result : BACK_END_DOWN, done->reply, done->reply_size);
    free_tags[free_count++] = done->tag;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return fputs("usage: proxy ADDRESS BACK_END\n", stderr), 2;
    static char server_memory[SUMRDMA_SERVER_BYTES], client_memory[SUMRDMA_CLIENT_BYTES];
    server = sumrdma_server_init(server_memory, sizeof server_memory, NULL);
    client = sumrdma_client_init(client_memory, sizeof client_memory, NULL);
    for (; free_count < WAITING; free_count++)
        free_tags[free_count] = free_count;
    if (sumrdma_connect(client, back_end = argv[2]))
        return fprintf(stderr, "%s\n", sumrdma_client_error(client)), 1;

    int set = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = server};
    epoll_ctl(set, EPOLL_CTL_ADD, sumrdma_server_fd(server), &event);
    event.data.ptr = client;
    epoll_ctl(set, EPOLL_CTL_ADD, sumrdma_client_fd(client), &event);

    int failed = sumrdma_on_call(server, forward, NULL) || sumrdma_listen(server, argv[1]);
    while (!failed) {
        sumrdma_completion done[64];
        size_t count = 0;
        if (epoll_wait(set, &event, 1, -1) < 1)
            continue;
        failed = event.data.ptr == server ? sumrdma_server_poll(server) : sumrdma_client_poll(client, done, 64, &count);
        for (size_t i = 0; i < count; i++)
            pass_back(&done[i]);
    }
    fprintf(stderr, "%s\n", sumrdma_server_error(server));
    return 1;
}
