/* A service that keeps requests, so that the test's own thread can be its worker. */
#pragma once
#include "harness.h"

/* A deadline or a timeout that no test reaches. */
enum { FOREVER = 200000 };

/* Its methods beside those of a service. */
enum {
    KEEP = 100, /* keeps the request */
    DRAIN,      /* starts a drain that has no end but its work's */
};

/* Nobody serves until `resume`, or a poll. A test has one keeper. */
struct service *new_keeper(const sumrdma_options *options);
struct service *start_keeper(const sumrdma_options *options);
/* Waits for the request that was kept as number `index`, counting from 0. */
sumrdma_request kept(int index);
/* Finishes a kept request with its own bytes. */
int finish_echo(struct service *service, sumrdma_request request);
/* Starts a drain from the test's thread. */
void drain(struct service *service, uint32_t milliseconds);

/* A client whose requests travel alone. */
sumrdma_client *connected_with_deadline(const char *address, const sumrdma_options *options, uint32_t milliseconds);
/* As submit_filled, but sleeps on the descriptor until a frame has come back. Nothing may complete. */
void submit_when_free(sumrdma_client *client, uint32_t method, size_t size, uint64_t tag);
