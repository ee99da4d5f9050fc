/* What the ideal NIC has of librdmacm. Every address resolves, and leads to the latest listener. */
#include "queues.h"
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The signatures are not ours, and an ideal device has no use for most arguments. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* InfiniBand's reason for a reject that the listening program made. */
enum { CONSUMER_REJECT = 28 };

struct event {
    struct rdma_cm_event cm;
    char private_data[UINT8_MAX];
    struct event *next;
};

struct channel {
    struct rdma_event_channel cm;
    struct event *first;
};

struct id {
    struct rdma_cm_id cm;
    struct id *peer;
    uint32_t pair_number;
};

static struct id *listener;

static struct id *own(struct rdma_cm_id *id)
{
    return (struct id *)id;
}

static int tell(struct id *id, enum rdma_cm_event_type kind, const struct rdma_conn_param *parameters)
{
    struct event *event = nic_allocate(sizeof *event);
    event->cm.id = &id->cm;
    event->cm.event = kind;
    event->cm.status = kind == RDMA_CM_EVENT_REJECTED ? CONSUMER_REJECT : 0;
    if (parameters) {
        memcpy(event->private_data, parameters->private_data, parameters->private_data_len);
        event->cm.param.conn = *parameters;
        event->cm.param.conn.private_data = event->private_data;
    }
    struct event **end = &((struct channel *)id->cm.channel)->first;
    while (*end)
        end = &(*end)->next;
    *end = event;
    return eventfd_write(id->cm.channel->fd, 1);
}

struct ibv_context **rdma_get_devices(int *count)
{
    static struct ibv_context *list[] = {&nic_context, NULL};
    if (count)
        *count = 1;
    return list;
}

void rdma_free_devices(struct ibv_context **list) {}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    int descriptor = eventfd(0, EFD_SEMAPHORE);
    if (descriptor < 0)
        return NULL;
    struct channel *channel = nic_allocate(sizeof *channel);
    channel->cm.fd = descriptor;
    return &channel->cm;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    close(channel->fd);
}

int rdma_get_cm_event(struct rdma_event_channel *cm, struct rdma_cm_event **event)
{
    struct channel *channel = (struct channel *)cm;
    eventfd_t count;
    if (eventfd_read(cm->fd, &count))
        return -1;
    *event = &channel->first->cm;
    channel->first = channel->first->next;
    return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    free(event);
    return 0;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **made, void *userdata,
                   enum rdma_port_space space)
{
    struct id *id = nic_allocate(sizeof *id);
    id->cm = (struct rdma_cm_id){.channel = channel, .context = userdata, .port_num = 1};
    *made = &id->cm;
    return 0;
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
    id->channel = channel;
    return 0;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t size)
{
    return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
    size_t size = address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    memcpy(&id->route.addr.src_storage, address, size);
    id->verbs = &nic_context;
    return 0;
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
    listener = own(id);
    return 0;
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *destination, int milliseconds)
{
    rdma_bind_addr(id, destination);
    return tell(own(id), RDMA_CM_EVENT_ADDR_RESOLVED, NULL);
}

int rdma_resolve_route(struct rdma_cm_id *id, int milliseconds)
{
    return tell(own(id), RDMA_CM_EVENT_ROUTE_RESOLVED, NULL);
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
    *mask = IBV_QP_STATE;
    if (attributes->qp_state == IBV_QPS_RTR) {
        *mask |= IBV_QP_DEST_QPN;
        attributes->dest_qp_num = own(id)->peer->pair_number;
    }
    return 0;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    struct id *client = own(id), *server = nic_allocate(sizeof *server);
    *server = (struct id){.cm = listener->cm, .peer = client};
    server->cm.route.addr.dst_storage = id->route.addr.src_storage;
    client->peer = server;
    client->pair_number = parameters->qp_num;
    return tell(server, RDMA_CM_EVENT_CONNECT_REQUEST, parameters);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters)
{
    own(id)->pair_number = parameters->qp_num;
    return tell(own(id)->peer, RDMA_CM_EVENT_CONNECT_RESPONSE, parameters);
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t size)
{
    struct rdma_conn_param parameters = {.private_data = private_data, .private_data_len = size};
    return tell(own(id)->peer, RDMA_CM_EVENT_REJECTED, &parameters);
}

int rdma_establish(struct rdma_cm_id *id)
{
    return tell(own(id)->peer, RDMA_CM_EVENT_ESTABLISHED, NULL);
}

/* A connection lasts as long as the process, so the peer hears of neither. */
int rdma_disconnect(struct rdma_cm_id *id)
{
    return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    return 0;
}
