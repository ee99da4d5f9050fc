/* build/server and its signals. */
#include "harness.h"
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static pid_t server;
static FILE *errors;
static char line[400], address[80];

static const char *next_line(void)
{
    return fgets(line, sizeof line, errors) ? line : "";
}

static void start_program(void)
{
    int ends[2];
    CHECK(!pipe(ends));
    if (!(server = fork())) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(ends[1], STDERR_FILENO);
        _exit(execl("build/server", "server", "--quiet", at_port(0), NULL));
    }
    close(ends[1]);
    errors = fdopen(ends[0], "r");
    EQUAL(sscanf(next_line(), "server: listening on %79s", address), 1);
}

/* It would have printed a line for a client that it lost patience with. */
static void exits_without_a_word(void)
{
    int status;
    if (*next_line())
        FAIL("it printed %s", line);
    CHECK(waitpid(server, &status, 0) == server && status == 0);
    fclose(errors);
}

TEST(sigusr1_prints_the_counters_and_sigterm_or_sigint_drains)
{
    int endings[] = {SIGTERM, SIGINT};
    for (size_t i = 0; i < LENGTH(endings); i++) {
        start_program();
        sumrdma_client *client = connected(address, NULL);
        adds(client);
        EQUAL(sumrdma_call(client, 9, NULL, 0, NULL, 0, NULL), SUMRDMA_UNKNOWN_METHOD);
        kill(server, SIGUSR1);
        next_line();
        SAYS(line, "server: requests=2 request_errors=1 frames=2 bytes_sent=40 bytes_received=40 connections=1 "
                   "connection_errors=0 refusals=0\n");
        adds(client);
        kill(server, endings[i]);
        int result;
        while (!(result = sumrdma_add(client, 1, 2, &(uint32_t){0}))) {
        }
        EQUAL(result, SUMRDMA_NOT_SERVED);
        exits_without_a_word();
    }
}

/* A silent classic client holds the drain up. */
TEST(a_second_signal_ends_a_drain_and_sigusr1_does_not)
{
    start_program();
    sumrdma_client *client = connected(address, NULL);
    struct plain silent;
    CHECK(plain_connect(&silent, address, NULL, 0));
    kill(server, SIGTERM);
    EVENTUALLY(sumrdma_add(client, 1, 2, &(uint32_t){0}) == SUMRDMA_NOT_SERVED);
    EQUAL(sumrdma_connect(client, address), SUMRDMA_NOT_LISTENING);
    for (int i = 0; i < 2; i++) {
        kill(server, SIGUSR1);
        next_line();
        SAYS(line, " connections=2 ");
    }
    kill(server, SIGINT);
    exits_without_a_word();
    plain_close(&silent);
}
