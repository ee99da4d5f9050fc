/* An ideal NIC: a device in the process, on which a post is a copy and lands at once. Linked into a
 * program, it takes the place of libibverbs and librdmacm, so what remains is the software's own cost.
 *
 * It checks no key and loses nothing, and its connections last as long as the process. */
#pragma once
#include <rdma/rdma_cma.h>
#include <stdbool.h>

extern struct ibv_context nic_context;

/* Set this while two threads use the device. Each queue pair, and the polling of each completion queue,
 * still belongs to one of them, and only one thread may make objects and connections. */
extern bool nic_is_shared;

/* Has each later post end with a call of `serve`, except for the posts that `serve` makes. One thread can
 * then be both ends of a blocking call. NULL ends that. */
void nic_serve_after_posts(void (*serve)(void *), void *argument);
