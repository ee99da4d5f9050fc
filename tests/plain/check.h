/* Assertions that end the process, and a clock. */
#pragma once
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define FAIL(format, ...) \
    (fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, __VA_ARGS__), _exit(1))
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s (errno %d)", #condition, errno))
#define EQUAL(actual, expected) \
    do { \
        long long got_ = (actual), wanted_ = (expected); \
        if (got_ != wanted_) \
            FAIL("%s is %lld, not %s (%lld)", #actual, got_, #expected, wanted_); \
    } while (0)

static inline double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* The limit only turns a hang into a failure. */
#define EVENTUALLY(condition) \
    for (double end_ = seconds() + 20; !(condition); usleep(1000)) \
        CHECK(seconds() < end_ && #condition)
