/* A key-value service on sumrdma_on_call.
 *   key_value serve ADDRESS
 *   key_value put HOST KEY VALUE
 *   key_value get HOST KEY */
#include <stdio.h>
#include <string.h>
#include <sumrdma.h>

enum { GET = 1, PUT };
enum { NO_SUCH_KEY = SUMRDMA_HANDLER_ERROR, STORE_FULL, MALFORMED };

/* The request of both methods. Bytes only, so it means the same on every machine. */
struct entry {
    char key[32], value[224];
};

static struct entry store[1024];
static size_t used;

static int handle(void *userdata, sumrdma_request *request)
{
    (void)userdata;
    if (request->method != GET && request->method != PUT)
        return SUMRDMA_UNKNOWN_METHOD;
    if (request->size != sizeof(struct entry))
        return MALFORMED;
    const struct entry *wanted = request->data;
    size_t at = 0;
    while (at < used && strncmp(store[at].key, wanted->key, sizeof wanted->key))
        at++;

    if (request->method == PUT) {
        if (at == sizeof store / sizeof *store)
            return STORE_FULL;
        store[at] = *wanted;
        used += at == used;
        return SUMRDMA_OK;
    }
    if (at == used)
        return NO_SUCH_KEY;
    request->reply_size = strnlen(store[at].value, sizeof store[at].value);
    if (request->reply_size > request->reply_capacity)
        return SUMRDMA_REPLY_TOO_BIG;
    memcpy(request->reply, store[at].value, request->reply_size);
    return SUMRDMA_OK;
}

static int serve(const char *address)
{
    static char memory[SUMRDMA_SERVER_BYTES];
    sumrdma_server *server = sumrdma_server_init(memory, sizeof memory, NULL);
    if (sumrdma_on_call(server, handle, NULL) || sumrdma_listen(server, address) || sumrdma_serve(server))
        fprintf(stderr, "%s\n", sumrdma_server_error(server));
    sumrdma_server_close(server);
    return 1;
}

static int ask(const char *host, uint32_t method, const char *key, const char *value)
{
    struct entry entry = {"", ""};
    if (strlen(key) >= sizeof entry.key || strlen(value) >= sizeof entry.value)
        return fputs("a key has up to 31 bytes, and a value up to 223\n", stderr), 2;
    strcpy(entry.key, key);
    strcpy(entry.value, value);

    static char memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_client *client = sumrdma_client_init(memory, sizeof memory, NULL);
    size_t size = 0;
    int result = sumrdma_connect(client, host);
    if (!result)
        result = sumrdma_call(client, method, &entry, sizeof entry, entry.value, sizeof entry.value, &size);
    if (result)
        fprintf(stderr, "%s\n", result == NO_SUCH_KEY ? "no such key" : sumrdma_client_error(client));
    else if (method == GET)
        printf("%.*s\n", (int)size, entry.value);
    sumrdma_client_close(client);
    return result != 0;
}

int main(int argc, char **argv)
{
    if (argc == 3 && !strcmp(argv[1], "serve"))
        return serve(argv[2]);
    if (argc == 4 && !strcmp(argv[1], "get"))
        return ask(argv[2], GET, argv[3], "");
    if (argc == 5 && !strcmp(argv[1], "put"))
        return ask(argv[2], PUT, argv[3], argv[4]);
    fputs("usage: key_value serve ADDRESS | get HOST KEY | put HOST KEY VALUE\n", stderr);
    return 2;
}
