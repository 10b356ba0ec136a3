/* Each call is timed beside the same call on a library without probes, and the difference is the
 * loss. A slow or busy machine stretches both alike. */
#include "load.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#define SECOND_NS 1000000000
#define INTERVAL_NS (SECOND_NS / 10)
/* No trap takes this long, so a thread that does has been off its CPU. */
#define OFF_CPU_NS 50000

/* How often the thread had blocked when that was last read. */
static long blocks_seen;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * SECOND_NS + now.tv_nsec;
}

static bool has_blocked_since_last_check(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    bool has_blocked = usage.ru_nvcsw != blocks_seen;
    blocks_seen = usage.ru_nvcsw;
    return has_blocked;
}

static void sleep_until(int64_t ns) {
    struct timespec due = {ns / SECOND_NS, ns % SECOND_NS};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
}

/* Both calls run this one copy of the code, so that its alignment favours neither. */
static __attribute__((noinline)) int64_t time_call(function target, const word *arguments) {
    int64_t start = now_ns();
    call_with(target, arguments[0], arguments);
    return now_ns() - start;
}

/* The two calls take turns to go first, because the second finds the caches warm. */
static int64_t loss_in_one_call(const struct load *load, int turn) {
    function targets[2] = {load->target, load->reference};
    int64_t ns[2];
    for (int n = 0; n < 2; n++) ns[n ^ turn] = time_call(targets[n ^ turn], load->arguments);
    /* A preemption is the machine's doing, and is left out. Blocking counts, because a trap can
     * wait for a lock that attaching or detaching holds. */
    bool was_off_cpu = ns[0] > OFF_CPU_NS || ns[1] > OFF_CPU_NS;
    if (was_off_cpu && !has_blocked_since_last_check()) return 0;
    return ns[0] - ns[1];
}

static int64_t earlier(int64_t a, int64_t b) { return a < b ? a : b; }

void run_load(const struct load *load) {
    int64_t intervals = (load->duration_ns + INTERVAL_NS - 1) / INTERVAL_NS;
    int64_t *lost_ns = calloc(intervals, sizeof *lost_ns);
    int64_t start = now_ns(), end = start + load->duration_ns, calls = 0;
    for (int64_t burst = start; burst < end; burst += load->on_ns + load->off_ns) {
        sleep_until(burst);
        has_blocked_since_last_check();
        int64_t burst_end = earlier(burst + load->on_ns, end);
        /* The periods are too short to sleep through, so the thread spins. */
        for (int64_t due = burst, now; (now = now_ns()) < burst_end;) {
            if (now < due) continue;
            lost_ns[(now - start) / INTERVAL_NS] += loss_in_one_call(load, calls++ % 2);
            due = (load->is_paced ? due : now_ns()) + load->period_ns;
        }
    }
    sleep_until(end);
    printf("%ld", calls);
    for (int64_t n = 0; n < intervals; n++) printf(" %ld", lost_ns[n]);
    free(lost_ns);
}
