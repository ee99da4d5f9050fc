/* Preloaded, this prints how long each queue pair is told to wait before it sends again. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    __typeof__(ibv_modify_qp) *real = dlvsym(RTLD_NEXT, "ibv_modify_qp", "IBVERBS_1.1");
    if (mask & IBV_QP_TIMEOUT)
        fprintf(stderr, "ack timeout %d\n", attributes->timeout);
    return real(qp, attributes, mask);
}
