/* What is measured, and what it is compared with. Both lists end in an entry of zeros. */
#pragma once
#include "work.h"

struct row {
    /* The names of two works. The row goes by the first, whose time is divided by the second's. */
    const char *work, *baseline;
    /* The requests in a round. */
    long count;
    /* The highest ratio that meets the target, or 0 if there is none. */
    double target;
    const char *title, *baseline_title;
};

extern const struct work works[];
extern const struct row rows[];
