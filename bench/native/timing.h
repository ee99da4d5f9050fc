/* Running works, and timing them. */
#pragma once
#include "work.h"

bool has_two_cores(void);

/* Makes so many requests, and gives the nanoseconds for each. That is CPU time where one thread does
 * everything, and the time on the wall where two do. */
double time_round(const struct way *way, void *state, long count);

/* Nanoseconds for each request. */
struct times {
    double work, baseline;
};

/* Sets up two works, and has them take turns for so many rounds of `count` requests. */
struct times compare(const struct work *work, const struct work *baseline, long count, long rounds);
