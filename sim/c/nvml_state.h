/* The simulated NVML's view of the folder that SIM_GPU_DIR names. sim/README.md has the format. */
#pragma once
#include "nvml_types.h"

#define MAX_RESIDENTS 1024

struct resident {
    unsigned pid;
    unsigned long long memory_bytes;
    unsigned percent;
};

/* Appends to the file `calls`, if it exists. */
void log_call(const char *function);

/* The value of `key` in the nth line that starts with `kind`: INVALID_ARGUMENT without that line,
 * NOT_SUPPORTED without that key. */
nvmlReturn_t read_text(const char *kind, unsigned nth, const char *key, char *text, unsigned size);
nvmlReturn_t read_number(const char *kind, unsigned nth, const char *key,
                         unsigned long long *number);

/* The processes on a GPU: those that the state file lists, and those using the simulated driver. */
unsigned read_residents(unsigned gpu, struct resident *residents);
