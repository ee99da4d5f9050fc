/* hold HOST: adds once, and then holds its connection until it is killed. */
#include <stdio.h>
#include <sumrdma.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static char memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_client *client = sumrdma_client_init(memory, sizeof memory, NULL);
    uint32_t sum;
    if (argc != 2 || sumrdma_connect(client, argv[1]) || sumrdma_add(client, 0, 1000, &sum)) {
        fprintf(stderr, "%s\n", sumrdma_client_error(client));
        return 1;
    }
    return pause();
}
