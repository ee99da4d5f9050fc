/* The benchmarks' work, on the public header. Each function checks every answer, and gives a
 * sumrdma_result or WRONG_ANSWER. */
#pragma once
#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sumrdma.h>

enum { WRONG_ANSWER = -1, ENDS = 1, LARGE = 65536, BATCH = 16384 };

/* The short reply to a large call: its first and last eight bytes. */
static int reply_with_ends(void *userdata, sumrdma_request *request)
{
    (void)userdata;
    if (request->method != ENDS || request->size < 8)
        return SUMRDMA_UNKNOWN_METHOD;
    if ((request->reply_size = 16) > request->reply_capacity)
        return SUMRDMA_REPLY_TOO_BIG;
    memcpy(request->reply, request->data, 8);
    memcpy((char *)request->reply + 8, (const char *)request->data + request->size - 8, 8);
    return SUMRDMA_OK;
}

static int lone_sum(sumrdma_client *client, uint32_t a)
{
    uint32_t sum;
    int result = sumrdma_add(client, a, 7, &sum);
    return result ? result : sum == a + 7 ? 0 : WRONG_ANSWER;
}

static int many_sums(sumrdma_client *client, size_t count)
{
    static uint32_t a[BATCH], sums[BATCH];
    for (size_t done = 0; done < count; done += BATCH) {
        size_t size = count - done < BATCH ? count - done : BATCH;
        for (size_t i = 0; i < size; i++)
            a[i] = done + i;
        int result = sumrdma_add_many(client, a, a, size, sums);
        for (size_t i = 0; !result && i < size; i++)
            result = sums[i] == 2 * a[i] ? 0 : WRONG_ANSWER;
        if (result)
            return result;
    }
    return 0;
}

/* Keeps the window full of sums, or of large calls. */
static inline int pipeline(sumrdma_client *client, size_t count, int large)
{
    static uint64_t request[LARGE / 8];
    for (size_t sent = 0, ended = 0, got; ended < count; ended += got) {
        sumrdma_completion done[512];
        int result = 0;
        for (; !result && sent < count; sent += !result) {
            request[0] = request[LARGE / 8 - 1] = htole64(7ull << 32 | (uint32_t)sent);
            result = large ? sumrdma_submit(client, ENDS, request, LARGE, 16, sent)
                           : sumrdma_submit(client, SUMRDMA_SUM, request, 8, 4, sent);
        }
        if ((result && result != SUMRDMA_AGAIN) || (result = sumrdma_client_poll(client, done, 512, &got)))
            return result;
        for (size_t i = 0; i < got; i++) {
            const uint32_t *reply = done[i].reply, a = done[i].tag;
            if (done[i].result)
                return done[i].result;
            if (large ? le32toh(reply[0]) != a || le32toh(reply[2]) != a : le32toh(reply[0]) != a + 7)
                return WRONG_ANSWER;
        }
    }
    return 0;
}

static int submitted_sums(sumrdma_client *client, size_t count)
{
    return pipeline(client, count, 0);
}

static int large_calls(sumrdma_client *client, size_t count)
{
    return pipeline(client, count, 1);
}

static int by_size(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}
