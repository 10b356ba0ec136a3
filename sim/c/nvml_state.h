/* The simulated NVML's view of the folder that SIM_GPU_DIR names. sim/README.md has the format. */
#pragma once
#include <stdint.h>

#include "nvml_types.h"

#define MAX_RESIDENTS 1024
#define NO_INSTANCE (~0u)

/* A handle stands for the nth `gpu` line, or from FIRST_MIG on for the nth `mig` line. */
#define FIRST_MIG 1000
#define HANDLE(number) ((nvmlDevice_t)(uintptr_t)((number) + 1))
#define NUMBER(device) ((unsigned)(uintptr_t)(device) - 1)
#define LINE(device) NUMBER(device) < FIRST_MIG ? "gpu" : "mig", NUMBER(device) % FIRST_MIG

#define API __attribute__((visibility("default"))) nvmlReturn_t
/* Logs the call, and returns from it if `step` fails. */
#define BEGIN(step)                  \
    log_call(__func__);              \
    nvmlReturn_t result = (step);    \
    if (result) return result

enum list { COMPUTE, GRAPHICS, MPS };

struct resident {
    unsigned pid;
    unsigned long long memory_bytes;
    unsigned percent, list, mig_line;
};

const char *in_folder(const char *name);

/* Appends to the file `calls`, if it exists. */
void log_call(const char *function);

/* The value of `key` in the nth line that starts with `kind`: INVALID_ARGUMENT without that line,
 * NOT_SUPPORTED without that key. */
nvmlReturn_t read_text(const char *kind, unsigned nth, const char *key, char *text, unsigned size);
nvmlReturn_t read_number(const char *kind, unsigned nth, const char *key,
                         unsigned long long *number);

/* These take a device, and a key as a printf format. */
nvmlReturn_t read_long(nvmlDevice_t device, unsigned long long *value, const char *key, ...);
#define READ(device, value, ...)                                             \
    ({                                                                       \
        unsigned long long number_;                                          \
        nvmlReturn_t result_ = read_long(device, &number_, __VA_ARGS__);     \
        if (!result_) *(value) = number_;                                    \
        result_;                                                             \
    })

/* For a key that is there only to make a call fail or hang. */
nvmlReturn_t unless_told_to_fail(const char *kind, unsigned nth, const char *key);

/* The processes on a GPU: those that the state file lists, and those using the simulated driver. */
unsigned read_residents(unsigned gpu, struct resident *residents);
