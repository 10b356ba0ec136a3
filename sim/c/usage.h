/* How the simulated driver tells the simulated NVML about a process: each maps a file named
 * process.PID in the folder that SIM_GPU_DIR names. */
#pragma once
#include <stdint.h>
#include <time.h>

struct usage {
    uint64_t device;
    uint64_t memory_bytes;
    uint64_t submitted_ns;  /* all GPU work ever queued */
    uint64_t idle_at_ns;    /* when the queue will be empty, on the monotonic clock */
    uint64_t held_since_ns; /* when a kernel began to wait for other ranks, or 0 */
    uint64_t held_ns;       /* the time of all such waits that have ended */
};

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline void sleep_ns(uint64_t ns) {
    struct timespec left = {ns / 1000000000, ns % 1000000000};
    while (ns && nanosleep(&left, &left)) {}
}
