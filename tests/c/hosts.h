/* For tests that need a second process, or that change the machine and must put it back. */
#pragma once
#include "harness.h"
#include <sys/prctl.h>
#include <sys/wait.h>

#define ADD_SECOND_DEVICE "ip link add eth2 up type dummy && rdma link add rxe2 type rxe netdev eth2"
#define DELETE_SECOND_DEVICE "rdma link delete rxe2 && ip link delete eth2"

static inline void become_nobody(void)
{
    /* LeakSanitizer needs a dumpable process. */
    CHECK(!setgid(65534) && !setuid(65534) && !prctl(PR_SET_DUMPABLE, 1));
}

/* Runs `run` in a child, and gives whether it passed. */
static inline int passes_in_child(void (*run)(void))
{
    int status;
    pid_t child = fork();
    if (!child) {
        alarm(60);
        run();
        _exit(0);
    }
    return waitpid(child, &status, 0) == child && status == 0;
}

/* A device can be deleted only once the process that used it has exited. */
static inline void between(const char *before, void (*run)(void), const char *after)
{
    shell(before);
    int passed = passes_in_child(run);
    shell(after);
    CHECK(passed);
}

static inline int port_of(const char *address)
{
    return atoi(strrchr(address, ':') + 1);
}

/* Checks that a connect fails with `result`, and with `words` in its message. */
static inline void connect_fails(const char *address, int result, const char *words)
{
    sumrdma_client *client = new_client(NULL);
    int actual = sumrdma_connect(client, address);
    SAYS(sumrdma_client_error(client), words);
    EQUAL(actual, result);
}

static inline void listen_fails(const char *address, int result, const char *words)
{
    sumrdma_server *server = new_server(NULL);
    int actual = sumrdma_listen(server, address);
    SAYS(sumrdma_server_error(server), words);
    EQUAL(actual, result);
}

/* Waits until a client can connect, and checks the device that serves it. */
static inline void serves_on(struct service *service, const char *device)
{
    sumrdma_client *client = new_client(NULL);
    EVENTUALLY(!sumrdma_connect(client, service->address));
    adds(client);
    EQUAL(sumrdma_call(client, 999, NULL, 0, NULL, 0, NULL), SUMRDMA_UNKNOWN_METHOD);
    SAYS(sumrdma_client_error(client), device);
    OK(sumrdma_client_close(client));
}
