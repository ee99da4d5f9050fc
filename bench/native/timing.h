/* Running and timing one round of a work. */
#pragma once
#include "work.h"

bool has_two_cores(void);

/* Makes so many requests, and gives the nanoseconds for each. That is CPU time where one thread does
 * everything, and the time on the wall where two do. */
double time_round(const struct way *way, void *state, long count);
