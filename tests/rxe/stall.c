/* Preloaded, this makes the first call of the function named in $STALL outlast the default timeout. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef ibv_reg_mr
#define REAL(function, version) ((__typeof__(function) *)dlvsym(RTLD_NEXT, #function, version))

static void stall(const char *function)
{
    static int done;
    const char *chosen = getenv("STALL");
    if (done || !chosen || strcmp(chosen, function))
        return;
    done = 1;
    sleep(6);
    fprintf(stderr, "stalled in %s\n", function);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    stall("rdma_create_event_channel");
    return REAL(rdma_create_event_channel, "RDMACM_1.0")();
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    stall("rdma_get_cm_event");
    return REAL(rdma_get_cm_event, "RDMACM_1.0")(channel, event);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *user, struct ibv_comp_channel *channel,
                             int vector)
{
    stall("ibv_create_cq");
    return REAL(ibv_create_cq, "IBVERBS_1.1")(context, size, user, channel, vector);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t size, int access)
{
    stall("ibv_reg_mr");
    return REAL(ibv_reg_mr, "IBVERBS_1.1")(pd, start, size, access);
}

/* What ibv_reg_mr becomes when it is given optional flags. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t size, uint64_t iova, unsigned access)
{
    stall("ibv_reg_mr");
    return REAL(ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, start, size, iova, access);
}
