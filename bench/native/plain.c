/* The same work with plain verbs: no framing, no timeouts, no copy, and one client. */
#include "plain.h"
#include <poll.h>

enum { PATIENCE_MS = 10000 };

static void open_end(struct plain_end *end, const struct work *work, long depth)
{
    end->queue = ibv_create_cq(&nic_context, 4 * depth, NULL, ibv_create_comp_channel(&nic_context), 0);
    struct ibv_qp_init_attr wanted = {.send_cq = end->queue, .recv_cq = end->queue};
    struct ibv_pd *domain = ibv_alloc_pd(&nic_context);
    end->pair = ibv_create_qp(domain, &wanted);
    end->size = work->size;
    end->outgoing = allocate_pages(work->size * depth);
    end->incoming = allocate_pages(work->size * depth);
    if (work->pinned)
        CHECK(ibv_reg_mr(domain, end->outgoing, work->size * depth, 0));
}

static void aim(struct plain_end *end, const struct plain_end *peer)
{
    CHECK(!ibv_modify_qp(end->pair, &(struct ibv_qp_attr){.dest_qp_num = peer->pair->qp_num}, IBV_QP_DEST_QPN));
}

void *connect_plain_ends(const struct work *work)
{
    struct plain_ends *ends = allocate_pages(sizeof *ends);
    ends->depth = work->depth ? work->depth : 1;
    open_end(&ends->client, work, ends->depth);
    open_end(&ends->server, work, ends->depth);
    aim(&ends->client, &ends->server);
    aim(&ends->server, &ends->client);
    struct ibv_recv_wr receive = {0}, *refused;
    for (long i = 0; i < ends->depth; i++)
        CHECK(!ibv_post_recv(ends->server.pair, &receive, &refused));
    return ends;
}

static inline void reply(struct plain_ends *ends)
{
    answer(ends->server.incoming, ends->server.outgoing);
    post_reply(ends, 0);
}

static void serve(void *state)
{
    struct plain_ends *ends = state;
    if (arrivals(&ends->server))
        reply(ends);
}

static void call(void *state, long count)
{
    struct plain_ends *ends = state;
    for (long i = 0; i < count; i++) {
        post_request(ends, i, 0);
        while (!arrivals(&ends->client))
            continue;
        CHECK(*(long *)ends->client.incoming == i + 1);
    }
}

/* For an end whose channel is readable. Gives the number of messages that have come. */
static int wake(struct plain_end *end)
{
    struct ibv_cq *queue;
    void *userdata;
    ibv_get_cq_event(end->queue->channel, &queue, &userdata);
    ibv_req_notify_cq(queue, 0);
    return arrivals(end);
}

static void call_through_channels(void *state, long count)
{
    struct plain_ends *ends = state;
    struct pollfd descriptors[] = {
        {.fd = ends->server.queue->channel->fd, .events = POLLIN},
        {.fd = ends->client.queue->channel->fd, .events = POLLIN},
    };
    ibv_req_notify_cq(ends->server.queue, 0);
    ibv_req_notify_cq(ends->client.queue, 0);
    for (long i = 0; i < count; i++) {
        post_request(ends, i, 0);
        for (int ended = 0; !ended;) {
            CHECK(poll(descriptors, 2, PATIENCE_MS) > 0);
            if (descriptors[0].revents && wake(&ends->server))
                reply(ends);
            if (descriptors[1].revents)
                ended = wake(&ends->client);
        }
        CHECK(*(long *)ends->client.incoming == i + 1);
    }
}

const struct way plain = {connect_plain_ends, call, serve, AFTER_EACH_POST};
const struct way plain_event_loop = {connect_plain_ends, call_through_channels, NULL, NOWHERE};
const struct way plain_across_cores = {connect_plain_ends, call, serve, ON_ANOTHER_CORE};
