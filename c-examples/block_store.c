/* A file served in blocks by a pool of threads. No CPU copies a block between the server's pread
 * and the client's pwrite.
 *   block_store serve ADDRESS FILE     until SIGINT or SIGTERM
 *   block_store fetch HOST COPY */
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sumrdma.h>
#include <unistd.h>

/* A request is a little-endian offset. Its reply is the block there, which is short at the end. */
enum { READ = 1 };
enum { MALFORMED = SUMRDMA_HANDLER_ERROR, UNREADABLE };
enum { BLOCK = 16384, DEPTH = 64, WORKERS = 8, DEADLINE_MS = 30000 };

/* Requests with a deadline leave one frame free. Each end locks a little over 1 MiB a connection,
 * so six clients fit in the usual limit of 8 MiB. */
static const sumrdma_options options = {
    .size = sizeof options, .clients = 6, .frames = DEPTH + 1, .message_size = 8, .reply_size = BLOCK};

static sumrdma_server *server;
/* A pipe is the workers' queue: writes this small are never split. */
static int file, queue[2];

static int handle(void *userdata, sumrdma_request *request)
{
    (void)userdata;
    if (request->method != READ)
        return SUMRDMA_UNKNOWN_METHOD;
    if (request->size != sizeof(uint64_t))
        return MALFORMED;
    if (sumrdma_keep(server, request) || write(queue[1], request, sizeof *request) < 0)
        return UNREADABLE;
    return SUMRDMA_LATER;
}

static void *work(void *unused)
{
    sumrdma_request request;
    while (read(queue[0], &request, sizeof request) > 0) {
        ssize_t got = 0;
        if (sumrdma_wanted(server, request.ticket) == SUMRDMA_OK)
            got = pread(file, request.reply, request.reply_capacity, le64toh(*(const uint64_t *)request.data));
        sumrdma_finish(server, request.ticket, got < 0 ? UNREADABLE : SUMRDMA_OK, got < 0 ? 0 : got);
    }
    return unused;
}

static void stop(int signal)
{
    (void)signal;
    sumrdma_server_stop(server);
}

static void serve(const char *address, const char *path)
{
    if ((file = open(path, O_RDONLY)) < 0 || pipe(queue))
        err(1, "%s", path);
    pthread_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        if (pthread_create(&workers[i], NULL, work, NULL))
            errx(1, "cannot start a thread");
    size_t size = sumrdma_server_bytes(&options);
    void *memory = malloc(size);
    server = sumrdma_server_init(memory, size, &options);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);

    /* After the stop, the second serve lets the reads that have begun reach their clients. */
    if (sumrdma_on_call(server, handle, NULL) || sumrdma_listen(server, address) || sumrdma_serve(server) ||
        sumrdma_server_drain(server, DEADLINE_MS) || sumrdma_serve(server))
        errx(1, "%s", sumrdma_server_error(server));

    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    close(queue[1]);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    sumrdma_server_close(server);
    free(memory);
}

/* Writes the request straight into registered memory. Its tag is the offset too. */
static int submit_read(sumrdma_client *client, uint64_t offset, size_t block)
{
    void *request;
    int result = sumrdma_reserve(client, sizeof offset, block, &request);
    if (result)
        return result;
    *(uint64_t *)request = htole64(offset);
    return sumrdma_commit(client, READ, sizeof offset, offset);
}

static void fetch(const char *host, const char *path)
{
    size_t size = sumrdma_client_bytes(&options);
    void *memory = malloc(size);
    sumrdma_client *client = sumrdma_client_init(memory, size, &options);
    if (sumrdma_connect(client, host) || sumrdma_set_deadline(client, DEADLINE_MS))
        errx(1, "%s", sumrdma_client_error(client));
    if ((file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666)) < 0)
        err(1, "%s", path);

    struct pollfd news = {.fd = sumrdma_client_fd(client), .events = POLLIN};
    size_t block = sumrdma_reply_size(client), in_flight = 0, count;
    uint64_t next = 0;
    for (int at_end = 0; !at_end || in_flight; in_flight -= count) {
        int result = SUMRDMA_OK;
        while (!at_end && in_flight < DEPTH && !(result = submit_read(client, next, block))) {
            next += block;
            in_flight++;
        }
        if (result && result != SUMRDMA_AGAIN)
            errx(1, "%s", sumrdma_client_error(client));
        sumrdma_flush(client);
        poll(&news, 1, -1);

        /* Blocks come in any order, and stay where the device put them until the next flush or poll. */
        sumrdma_completion done[DEPTH];
        sumrdma_client_poll(client, done, DEPTH, &count);
        for (size_t i = 0; i < count; i++) {
            if (done[i].result)
                errx(1, "%s", done[i].result == UNREADABLE ? "the server cannot read its file"
                                                           : sumrdma_result_text(done[i].result));
            if (pwrite(file, done[i].reply, done[i].reply_size, done[i].tag) != (ssize_t)done[i].reply_size)
                errx(1, "cannot write all of %s", path);
            at_end |= done[i].reply_size < block;
        }
    }
    if (close(file))
        err(1, "%s", path);
    sumrdma_client_close(client);
    free(memory);
}

int main(int argc, char **argv)
{
    if (argc == 4 && !strcmp(argv[1], "serve"))
        serve(argv[2], argv[3]);
    else if (argc == 4 && !strcmp(argv[1], "fetch"))
        fetch(argv[2], argv[3]);
    else
        errx(2, "usage: block_store serve ADDRESS FILE | fetch HOST COPY");
    return 0;
}
