/* Does one work on the ideal NIC, for counting what it takes.
 *   repeat WORK COUNT            makes so many requests and prints nothing, for callgrind or strace
 *   repeat WORK COUNT --device   prints what they asked of the device
 *   repeat --list                prints the names of the works */
#include "../nic/nic.h"
#include "timing.h"
#include "works.h"
#include <string.h>

/* A call of any of the device's four functions takes a lock on most providers, but for a post in a thread
 * domain. A post of sends rings a doorbell. */
static struct tally {
    long doorbells, completions, receive_posts, polls, arms;
} tally;

static struct ibv_context_ops uncounted;

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    tally.doorbells++;
    return uncounted.post_send(pair, request, refused);
}

static int post_receive(struct ibv_qp *pair, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
    tally.receive_posts++;
    return uncounted.post_recv(pair, request, refused);
}

static int poll_queue(struct ibv_cq *queue, int capacity, struct ibv_wc *completions)
{
    int count = uncounted.poll_cq(queue, capacity, completions);
    tally.polls++;
    tally.completions += count;
    return count;
}

static int arm(struct ibv_cq *queue, int only_solicited)
{
    tally.arms++;
    return uncounted.req_notify_cq(queue, only_solicited);
}

static void start_tally(void)
{
    uncounted = nic_context.ops;
    nic_context.ops.post_send = post_send;
    nic_context.ops.post_recv = post_receive;
    nic_context.ops.poll_cq = poll_queue;
    nic_context.ops.req_notify_cq = arm;
}

static int refuse(const char *problem)
{
    fprintf(stderr, "repeat: %s\n", problem);
    return 2;
}

int main(int argc, char **argv)
{
    if (argc == 2 && !strcmp(argv[1], "--list")) {
        for (const struct work *work = works; work->name; work++)
            puts(work->name);
        return 0;
    }
    bool tallies = argc == 4 && !strcmp(argv[3], "--device");
    if (argc != 3 && !tallies)
        return refuse("give WORK COUNT [--device], or --list");
    const struct work *work = find_work(argv[1]);
    if (!work)
        return refuse("there is no such work; see --list");
    char *end;
    long count = strtol(argv[2], &end, 10);
    if (*end || count < 1 || count > INT32_MAX || (work->way->is_used_up && count > 1))
        return refuse("COUNT is from 1 to 2147483647, and 1 for connects");

    if (tallies)
        start_tally();
    void *state = work->way->set_up(work);
    tally = (struct tally){0};
    time_round(work->way, state, count);
    if (tallies)
        printf("doorbells %ld\ncompletions %ld\nreceive_posts %ld\npolls %ld\narms %ld\n", tally.doorbells,
               tally.completions, tally.receive_posts, tally.polls, tally.arms);
    return 0;
}
