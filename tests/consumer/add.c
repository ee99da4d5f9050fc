/* A user's program, in C and in C++ alike. */
#include <stdio.h>
#include <sumrdma.h>

int main(int argc, char **argv)
{
    static char memory[SUMRDMA_CLIENT_BYTES];
    sumrdma_client *client = sumrdma_client_init(memory, sizeof memory, NULL);
    uint32_t sum = 0;
    int failed = argc != 2 || sumrdma_connect(client, argv[1]) || sumrdma_add(client, 123, 456, &sum);
    printf("%u\n", sum);
    return sumrdma_client_close(client) || failed;
}
