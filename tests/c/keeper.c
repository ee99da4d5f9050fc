#include "keeper.h"

static sumrdma_request requests[256];
static atomic_int count;

static int on_call(void *userdata, sumrdma_request *request)
{
    struct service *service = userdata;
    if (request->method == DRAIN)
        return sumrdma_server_drain(service->server, FOREVER);
    if (request->method != KEEP)
        return service_call(service, request);
    OK(sumrdma_keep(service->server, request));
    CHECK(((uintptr_t)request->data | (uintptr_t)request->reply) % 8 == 0);
    requests[count % LENGTH(requests)] = *request;
    count++;
    return SUMRDMA_LATER;
}

struct service *new_keeper(const sumrdma_options *options)
{
    struct service *service = new_service(options);
    OK(sumrdma_on_call(service->server, on_call, service));
    return service;
}

struct service *start_keeper(const sumrdma_options *options)
{
    struct service *service = new_keeper(options);
    resume(service);
    return service;
}

sumrdma_request kept(int index)
{
    EVENTUALLY(count > index);
    return requests[index % LENGTH(requests)];
}

int finish_echo(struct service *service, sumrdma_request request)
{
    memcpy(request.reply, request.data, request.size);
    return sumrdma_finish(service->server, request.ticket, SUMRDMA_OK, request.size);
}

void drain(struct service *service, uint32_t milliseconds)
{
    if (service->running)
        suspend(service);
    OK(sumrdma_server_drain(service->server, milliseconds));
    resume(service);
}

sumrdma_client *connected_with_deadline(const char *address, const sumrdma_options *options, uint32_t milliseconds)
{
    sumrdma_client *client = connected(address, options);
    OK(sumrdma_set_deadline(client, milliseconds));
    return client;
}

void submit_when_free(sumrdma_client *client, uint32_t method, size_t size, uint64_t tag)
{
    int result;
    while ((result = submit_filled(client, method, size, tag)) == SUMRDMA_AGAIN) {
        CHECK(is_readable(sumrdma_client_fd(client), 20000));
        stays_quiet(client, 0);
    }
    OK(result);
}
