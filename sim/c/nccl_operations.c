/* The simulated NCCL's collectives, sends, receives and groups. Each operation launches a kernel,
 * and no byte moves. */
#include <pthread.h>

#include "nccl.h"

#define DATA_TYPES 12
#define FLOAT32 7

CUresult cuModuleLoadData(CUmodule *, const void *);
CUresult cuModuleGetFunction(CUfunction *, CUmodule, const char *);
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream, void **, void **);

static CUfunction kernels[FUNCTIONS];

static void look_up_kernels(void) {
    static const char *const names[FUNCTIONS] = {
        [ALL_REDUCE] = "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
        [BROADCAST] = "ncclDevKernel_Broadcast_RING_LL",
        [REDUCE] = "ncclDevKernel_Reduce_Sum_f32_RING_LL",
        [ALL_GATHER] = "ncclDevKernel_AllGather_RING_LL",
        [REDUCE_SCATTER] = "ncclDevKernel_ReduceScatter_Sum_f32_RING_LL"};
    CUmodule module = NULL;
    cuModuleLoadData(&module, "");
    for (int n = 0; n < FUNCTIONS; n++)
        cuModuleGetFunction(&kernels[n], module, names[n] ?: "ncclDevKernel_SendRecv");
}

void load_kernels(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look_up_kernels);
}

static __thread struct operation group[MAX_GROUP];
static __thread int group_length, group_depth;

static void start_group(void) {
    for (struct operation *next = group; next < group + group_length; next++)
        cuLaunchKernel(kernels[next->function], 16, 1, 1, 512, 1, 1, 0, next->stream, NULL, NULL);
    await_ranks(group, group_length);
    group_length = 0;
}

static __attribute__((noipa)) ncclResult_t issue(const struct operation *operation) {
    ncclComm_t comm = operation->comm;
    if (!is_valid(comm) || (unsigned)operation->type >= DATA_TYPES) return ncclInvalidArgument;
    if (operation->peer < 0 || operation->peer >= comm->nRanks) return ncclInvalidArgument;
    if (group_length == MAX_GROUP) return ncclInvalidUsage;
    group[group_length++] = *operation;
    if (!group_depth) start_group();
    return ncclSuccess;
}

API(ncclGroupStart, void) {
    group_depth++;
    return ncclSuccess;
}

API(ncclGroupEnd, void) {
    if (!group_depth) return ncclInvalidUsage;
    if (!--group_depth) start_group();
    return ncclSuccess;
}

#define ISSUE(function, peer) issue(&(struct operation){function, count, type, peer, comm, stream})
#define BUFFERS const void *from, void *to, size_t count, ncclDataType_t type
#define QUEUE ncclComm_t comm, cudaStream_t stream

/* A collective and its twin. As in NCCL, neither passes through the other. */
#define COLLECTIVE(name, function, peer, ...)                                                  \
    API(name, __VA_ARGS__) { return ISSUE(function, peer); }                                   \
    API(name##Config, __VA_ARGS__, const ncclCollConfig_t *config) { return ISSUE(function, peer); }

COLLECTIVE(ncclAllReduce, ALL_REDUCE, 0, BUFFERS, ncclRedOp_t op, QUEUE)
COLLECTIVE(ncclReduceScatter, REDUCE_SCATTER, 0, BUFFERS, ncclRedOp_t op, QUEUE)
COLLECTIVE(ncclAllGather, ALL_GATHER, 0, BUFFERS, QUEUE)
COLLECTIVE(ncclAlltoAll, ALL_TO_ALL, 0, BUFFERS, QUEUE)
COLLECTIVE(ncclBroadcast, BROADCAST, root, BUFFERS, int root, QUEUE)
COLLECTIVE(ncclGather, GATHER, root, BUFFERS, int root, QUEUE)
COLLECTIVE(ncclScatter, SCATTER, root, BUFFERS, int root, QUEUE)
COLLECTIVE(ncclReduce, REDUCE, root, BUFFERS, ncclRedOp_t op, int root, QUEUE)

API(ncclBcast, void *buffer, size_t count, ncclDataType_t type, int root, QUEUE) {
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

API(ncclSend, const void *from, size_t count, ncclDataType_t type, int peer, QUEUE) {
    return ISSUE(SEND, peer);
}

API(ncclRecv, void *to, size_t count, ncclDataType_t type, int peer, QUEUE) {
    return ISSUE(RECEIVE, peer);
}

/* This reaches ncclAllReduce where its symbol is hidden, as a framework's own code does. */
EXPORTED int simAllReduce(ncclComm_t comm, size_t count) {
    return ncclAllReduce(NULL, NULL, count, FLOAT32, 0, comm, NULL);
}
