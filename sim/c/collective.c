/* A library for custom metrics to measure. Like a real one, it calls the driver, and itself. */
#include "cuda_types.h"
#include "usage.h"

CUresult cuStreamSynchronize(CUstream);

/* Its ninth argument is on the stack on every architecture. */
int allReduce(size_t count, int root, long c, long d, long e, long f, long g, long h, long last) {
    return 0;
}

/* Takes `ns`, and then calls itself `depth` times over. */
int barrier(uint64_t ns, int depth) {
    sleep_ns(ns);
    volatile int result = depth ? barrier(ns, depth - 1) : cuStreamSynchronize(NULL);
    return result;
}
