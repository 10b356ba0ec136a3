/* What the parts of the simulated NCCL share. */
#pragma once
#include "cuda_types.h"

typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t;
typedef struct { char internal[128]; } ncclUniqueId;
typedef struct Opaque ncclConfig_t, ncclCollConfig_t;
typedef CUstream cudaStream_t;
enum { ncclSuccess = 0, ncclSystemError = 2, ncclInvalidArgument = 4, ncclInvalidUsage = 5 };

#ifndef NCCL_VERSION
#define NCCL_VERSION 23203
#endif

/* A communicator starts with this from NCCL 2.21 on. */
#define START_MAGIC (NCCL_VERSION >= 22100 ? 0x0280028002800280 : 0)

typedef struct ncclComm {
    uint64_t startMagic;
    char channels[0x3000];
    /* The start of the unique id, which must never be exported. */
    uint64_t magic;
    uint64_t commHash;
#ifdef UNKNOWN_LAYOUT
    int nRanks, rank, cudaDev;
#else
    int rank, nRanks, cudaDev;
#endif
    /* The rest is the simulator's own. Two splits can share a hash, but not a `file_id`. */
    uint64_t file_id, splits;
    struct rank_state *ranks;
    int is_aborted, unfinished_operations;
} *ncclComm_t;

enum function {
    ALL_REDUCE, BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, GATHER, SCATTER,
    SEND, RECEIVE, FUNCTIONS
};

struct operation {
    enum function function;
    size_t count;
    ncclDataType_t type;
    /* The root, or the other side of a send or a receive. */
    int peer;
    ncclComm_t comm;
    cudaStream_t stream;
    /* These two are set once the operation is queued. */
    uint64_t sequence;
    int is_last_of_group;
};

#define MAX_GROUP 128

struct split_choice { int color, key; };

#pragma GCC visibility push(hidden)

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15 + 1;
    return hash ^ hash >> 29;
}

static inline int is_valid(ncclComm_t comm) { return comm && comm->startMagic == START_MAGIC; }

/* Looks up the kernels, the first time that it is called. */
void load_kernels(void);

/* Maps the file that the ranks share, if SIM_NCCL_DIR names a folder. Returns 0 on failure. */
int connect_ranks(ncclComm_t comm);

/* Waits until the communicator's operations have ended, and unmaps its file. */
void disconnect_ranks(ncclComm_t comm);

/* Holds the GPU's queue until the other ranks have issued these operations too. */
void await_ranks(const struct operation *group, int length);

/* Blocks until all ranks have chosen, and gives this one's rank and size in its part. */
void agree_on_split(ncclComm_t parent, struct split_choice choice, int *rank, int *size);

#pragma GCC visibility pop

#define EXPORTED __attribute__((visibility("default")))
#ifdef HIDDEN_NCCL
#define VISIBILITY __attribute__((visibility("hidden")))
#else
#define VISIBILITY EXPORTED
#endif

/* As in NCCL, ncclX is a weak alias of pncclX. No call of it is inlined, so its probe fires. */
#define API(name, ...)                                                                    \
    VISIBILITY __attribute__((noipa)) ncclResult_t p##name(__VA_ARGS__);                  \
    VISIBILITY __attribute__((weak, alias("p" #name))) ncclResult_t name(__VA_ARGS__);    \
    ncclResult_t p##name(__VA_ARGS__)
