/* A job that makes one call at a given rate, and measures the time that probes take from it. */
#pragma once
#include <stdbool.h>

#include "calls.h"

struct load {
    /* A paced job keeps to deadlines. Any other does a period's work after each call. */
    bool is_paced;
    int64_t duration_ns, period_ns;
    /* The job runs for `on_ns` and then sleeps for `off_ns`, in turn. */
    int64_t on_ns, off_ns;
    /* The reference is the same function in a copy of the library that has no probes. */
    function target, reference;
    const word *arguments;
};

/* Prints the number of calls, and then the nanoseconds that were lost in each tenth of a second. */
void run_load(const struct load *load);
