/* A classic peer that prints what the original programs print.
 *   classic original|late|tutorial PORT              serves
 *   classic original|tutorial HOST:PORT A B          asks */
#include "plain.h"

int main(int argc, char **argv)
{
    CHECK(argc == 3 || argc == 5);
    enum classic_kind kind = argv[1][0] == 'l' ? LATE : argv[1][0] == 't' ? TUTORIAL : ORIGINAL;
    if (argc == 5) {
        uint32_t sum = classic_add(argv[2], kind, strtoul(argv[3], NULL, 0), strtoul(argv[4], NULL, 0));
        return printf("server ans : %d\n", (int32_t)sum) < 0;
    }
    struct plain listener;
    plain_listen(&listener, NULL, atoi(argv[2]));
    for (uint32_t operands[2];; fflush(stdout)) {
        classic_serve(&listener, kind, operands);
        printf("client write %d and %d\n", (int32_t)operands[0], (int32_t)operands[1]);
    }
}
