/* The programs of docs/guide.md. These need root, to give up its right to lock any amount of memory. */
#include "harness.h"
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

TEST(the_server_for_large_messages_fills_its_slots_under_the_usual_limit)
{
    if (!fork()) {
        struct rlimit usual = {8 << 20, 8 << 20};
        CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL) && !prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK));
        CHECK(!setrlimit(RLIMIT_MEMLOCK, &usual));
        _exit(execl("build/docs/guide-2", "guide-2", NULL));
    }
    sumrdma_options *large = OPTIONS(.message_size = 1 << 20, .timeout_ms = 30000);
    sumrdma_client *client = new_client(large);
    int result, admitted = 0;
    EVENTUALLY((result = sumrdma_connect(client, at_port(20000))) != SUMRDMA_NOT_LISTENING);
    for (; result == SUMRDMA_OK; admitted++) {
        EQUAL(sumrdma_message_size(client), 1 << 20);
        adds(client);
        client = new_client(large);
        result = sumrdma_connect(client, at_port(20000));
    }
    EQUAL(result, SUMRDMA_SERVER_FULL);
    EQUAL(admitted, 3);
}
