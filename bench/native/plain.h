/* The baseline's connection. A request is one write with immediate, and its reply is one send. Both go
 * straight from and into the program's own buffers, and one post in eight is signalled. */
#pragma once
#include "work.h"
#include <stdalign.h>

enum { SIGNAL_EVERY = 8, POLL_BATCH = 4 };

struct plain_end {
    alignas(64) struct ibv_qp *pair;
    struct ibv_cq *queue;
    unsigned posts;
    uint32_t size;
    /* Each has room for `depth` messages. */
    char *outgoing, *incoming;
};

struct plain_ends {
    struct plain_end client, server;
    long depth;
};

/* Gives a struct plain_ends. */
void *connect_plain_ends(const struct work *work);

/* Posts a receive for the peer's next message, and then this end's own. Both are at `offset` in their buffers. */
static inline void post(struct plain_end *end, enum ibv_wr_opcode opcode, const char *remote, size_t offset)
{
    struct ibv_sge from = {.addr = (uintptr_t)end->outgoing + offset, .length = end->size};
    struct ibv_sge into = {.addr = (uintptr_t)end->incoming + offset, .length = end->size};
    struct ibv_send_wr *refused_send, send = {
        .sg_list = &from,
        .num_sge = 1,
        .opcode = opcode,
        .send_flags = ++end->posts % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED,
        .wr.rdma.remote_addr = (uintptr_t)remote + offset,
    };
    struct ibv_recv_wr *refused_receive, receive = {.sg_list = &into, .num_sge = 1};
    CHECK(!ibv_post_recv(end->pair, &receive, &refused_receive) && !ibv_post_send(end->pair, &send, &refused_send));
}

static inline void post_request(struct plain_ends *ends, long number, size_t offset)
{
    *(long *)(ends->client.outgoing + offset) = number;
    post(&ends->client, IBV_WR_RDMA_WRITE_WITH_IMM, ends->server.incoming, offset);
}

static inline void post_reply(struct plain_ends *ends, size_t offset)
{
    post(&ends->server, IBV_WR_SEND, NULL, offset);
}

/* Polls once, and gives the number of messages that have come. */
static inline int arrivals(struct plain_end *end)
{
    struct ibv_wc completions[POLL_BATCH];
    int messages = 0;
    for (int i = ibv_poll_cq(end->queue, POLL_BATCH, completions); i-- > 0;)
        messages += (completions[i].opcode & IBV_WC_RECV) != 0;
    return messages;
}
