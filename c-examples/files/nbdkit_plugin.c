/* Makes the file server's file an NBD export.
 *   nbdkit ./nbdkit-sumrdma-plugin.so server=HOST[:PORT] [patience=SECONDS]
 * Prefer nbdkit 1.34 or later: 1.32 can abort when a client hangs up with requests in flight.
 *
 * Each of nbdkit's threads takes a slot and waits. One thread of ours owns the client, and lends the
 * slots' chunks. When the connection fails it makes another, and sends again what had no answer. */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL
#include "service.h"
#include <endian.h>
#include <errno.h>
#include <nbdkit-plugin.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

enum { PAUSE_US = 250000 };

static const char *address;
/* Seconds for which a request waits for a slow disk, or is tried again. */
static uint16_t patience = 60;
static uint64_t name;
static int64_t file_size = -1;

/* The region. */
static char chunks[FILE_DEPTH][FILE_CHUNK];

static struct slot {
    enum { FREE, TAKEN, QUEUED, LENT } state;
    uint32_t method;
    uint64_t offset;
    size_t size;
    time_t give_up;
    int error;
    pthread_cond_t ended;
} slots[FILE_DEPTH];

/* Guards the slots and `stopping`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t freed = PTHREAD_COND_INITIALIZER;
static int bell, running, stopping;
static pthread_t thread;

static time_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec;
}

/* Gives a client whose connection the server has fenced against our earlier ones, or NULL. */
static sumrdma_client *open_file(void)
{
    static char memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_client *client = sumrdma_client_init(memory, sizeof memory, &(sumrdma_options)FILE_OPTIONS);
    uint64_t size = 0;
    if (sumrdma_client_register(client, chunks, sizeof chunks, SUMRDMA_READABLE | SUMRDMA_WRITABLE) ||
        sumrdma_connect(client, address) || sumrdma_set_deadline(client, patience * 1000) ||
        sumrdma_call(client, FILE_OPEN, &name, sizeof name, &size, sizeof size, NULL)) {
        nbdkit_error("%s", sumrdma_client_error(client));
    } else if (file_size >= 0 && file_size != (int64_t)le64toh(size)) {
        nbdkit_error("%s now serves a file of another size", address);
    } else {
        if (file_size < 0)
            file_size = le64toh(size);
        return client;
    }
    sumrdma_client_close(client);
    return NULL;
}

static void end(struct slot *slot, int error)
{
    slot->state = TAKEN;
    slot->error = error;
    pthread_cond_signal(&slot->ended);
}

/* Ends the slots that have an answer, and lends those that wait. Gives a result that calls for a new
 * connection, or 0. */
static int exchange(sumrdma_client *client)
{
    sumrdma_completion done[FILE_DEPTH];
    size_t count = 0;
    int failure = sumrdma_client_poll(client, done, FILE_DEPTH, &count);
    for (size_t i = 0; i < count; i++) {
        int result = done[i].result;
        if (result && (result < FILE_ERRNO || result == FILE_ERRNO + ESTALE))
            failure = result;
        else
            end(&slots[done[i].tag], result ? result - FILE_ERRNO : 0);
    }
    for (int i = 0; i < FILE_DEPTH && !failure; i++) {
        if (slots[i].state != QUEUED)
            continue;
        uint64_t offset = htole64(slots[i].offset);
        failure = sumrdma_submit_lending(client, slots[i].method, &offset, sizeof offset, chunks[i], slots[i].size, 0, i);
        if (!failure)
            slots[i].state = LENT;
    }
    return failure && failure != SUMRDMA_AGAIN ? failure : sumrdma_flush(client);
}

/* Uses a connection until it fails or nbdkit stops. */
static void use(sumrdma_client *client)
{
    struct pollfd news[] = {{bell, POLLIN, 0}, {sumrdma_client_fd(client), POLLIN, 0}};
    int failure = 0;
    while (!stopping && !(failure = exchange(client))) {
        pthread_mutex_unlock(&lock);
        if (poll(news, 2, -1) > 0 && news[0].revents)
            eventfd_read(bell, &(eventfd_t){0});
        pthread_mutex_lock(&lock);
    }
    if (failure)
        nbdkit_error("connecting to %s again: %s", address, sumrdma_result_text(failure));
    sumrdma_client_close(client);
}

/* The client is closed, so every chunk is ours again. */
static void queue_again(void)
{
    for (struct slot *slot = slots; slot < slots + FILE_DEPTH; slot++) {
        if (slot->state == LENT)
            slot->state = QUEUED;
        if (slot->state == QUEUED && now() >= slot->give_up)
            end(slot, EIO);
    }
}

static void *run(void *unused)
{
    for (int stopped = 0; !stopped; usleep(PAUSE_US)) {
        sumrdma_client *client = open_file();
        pthread_mutex_lock(&lock);
        if (client)
            use(client);
        queue_again();
        stopped = stopping;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static int take_slot(void)
{
    pthread_mutex_lock(&lock);
    for (;; pthread_cond_wait(&freed, &lock))
        for (int i = 0; i < FILE_DEPTH; i++)
            if (slots[i].state == FREE) {
                slots[i].state = TAKEN;
                pthread_mutex_unlock(&lock);
                return i;
            }
}

/* Gives an errno, or 0. */
static int request(struct slot *slot, uint32_t method, uint64_t offset, size_t size)
{
    pthread_mutex_lock(&lock);
    slot->method = method;
    slot->offset = offset;
    slot->size = size;
    slot->give_up = now() + patience;
    slot->state = QUEUED;
    eventfd_write(bell, 1);
    while (slot->state != TAKEN)
        pthread_cond_wait(&slot->ended, &lock);
    pthread_mutex_unlock(&lock);
    return slot->error;
}

/* nbdkit's buffers lie outside any region, so the data passes through a chunk. */
static int transfer(uint32_t method, char *buffer, size_t count, uint64_t offset)
{
    int slot = take_slot(), error = 0;
    for (size_t at = 0; !error && at < count; at += FILE_CHUNK) {
        size_t size = count - at < FILE_CHUNK ? count - at : FILE_CHUNK;
        if (method == FILE_WRITE)
            memcpy(chunks[slot], buffer + at, size);
        error = request(&slots[slot], method, offset + at, size);
        if (method == FILE_READ && !error)
            memcpy(buffer + at, chunks[slot], size);
    }
    pthread_mutex_lock(&lock);
    slots[slot].state = FREE;
    pthread_cond_signal(&freed);
    pthread_mutex_unlock(&lock);
    if (error)
        nbdkit_set_error(error);
    return error ? -1 : 0;
}

static int on_pread(void *handle, void *buffer, uint32_t count, uint64_t offset, uint32_t flags)
{
    (void)handle, (void)flags;
    return transfer(FILE_READ, buffer, count, offset);
}

static int on_pwrite(void *handle, const void *buffer, uint32_t count, uint64_t offset, uint32_t flags)
{
    (void)handle, (void)flags;
    return transfer(FILE_WRITE, (char *)buffer, count, offset);
}

/* Every write that has been answered is stable, and neither end has a cache. */
static int on_flush(void *handle, uint32_t flags)
{
    (void)handle, (void)flags;
    return 0;
}

static int on_can_multi_conn(void *handle)
{
    (void)handle;
    return 1;
}

static int on_block_size(void *handle, uint32_t *minimum, uint32_t *preferred, uint32_t *maximum)
{
    (void)handle;
    *minimum = *preferred = FILE_BLOCK;
    *maximum = UINT32_MAX;
    return 0;
}

static int64_t on_get_size(void *handle)
{
    (void)handle;
    return file_size;
}

static void *on_open(int read_only)
{
    (void)read_only;
    return NBDKIT_HANDLE_NOT_NEEDED;
}

static int on_config(const char *key, const char *value)
{
    if (!strcmp(key, "patience"))
        return nbdkit_parse_uint16_t(key, value, &patience);
    if (strcmp(key, "server")) {
        nbdkit_error("unknown parameter %s", key);
        return -1;
    }
    address = value;
    return 0;
}

/* Tries the server while errors still reach the terminal. A client does not outlive nbdkit's fork. */
static int on_get_ready(void)
{
    if (!address || !patience) {
        nbdkit_error("give server=HOST[:PORT], and a patience of at least 1");
        return -1;
    }
    if (getrandom(&name, sizeof name, 0) < 0 || (bell = eventfd(0, EFD_CLOEXEC)) < 0) {
        nbdkit_error("cannot start: %m");
        return -1;
    }
    sumrdma_client *client = open_file();
    sumrdma_client_close(client);
    return client ? 0 : -1;
}

static int on_after_fork(void)
{
    for (int i = 0; i < FILE_DEPTH; i++)
        pthread_cond_init(&slots[i].ended, NULL);
    running = !pthread_create(&thread, NULL, run, NULL);
    if (!running)
        nbdkit_error("cannot start a thread");
    return running ? 0 : -1;
}

static void on_unload(void)
{
    if (!running)
        return;
    pthread_mutex_lock(&lock);
    stopping = 1;
    pthread_mutex_unlock(&lock);
    eventfd_write(bell, 1);
    pthread_join(thread, NULL);
}

static struct nbdkit_plugin plugin = {
    .name = "sumrdma",
    .config_help = "server=HOST[:PORT]  the file server\n"
                   "patience=SECONDS    how long a request waits for it (60)",
    .magic_config_key = "server",
    .config = on_config,
    .get_ready = on_get_ready,
    .after_fork = on_after_fork,
    .unload = on_unload,
    .open = on_open,
    .get_size = on_get_size,
    .block_size = on_block_size,
    .can_multi_conn = on_can_multi_conn,
    .pread = on_pread,
    .pwrite = on_pwrite,
    .flush = on_flush,
};

NBDKIT_REGISTER_PLUGIN(plugin)
