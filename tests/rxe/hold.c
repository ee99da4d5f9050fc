/* hold HOST: adds once, and then holds its connection until it is killed.
 * hold HOST A: prints A + 1000. It is patient, as 64 processes take seconds to start in emulation. */
#include <stdio.h>
#include <stdlib.h>
#include <sumrdma.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static char memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_options options = {.size = sizeof options, .timeout_ms = 60000};
    sumrdma_client *client = sumrdma_client_init(memory, sizeof memory, &options);
    uint32_t sum;
    if (argc < 2 || sumrdma_connect(client, argv[1]) || sumrdma_add(client, argc > 2 ? atoi(argv[2]) : 0, 1000, &sum))
        return fprintf(stderr, "%s\n", sumrdma_client_error(client)), 1;
    return argc > 2 ? printf("%u\n", sum) < 0 : pause();
}
