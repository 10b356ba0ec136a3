/* The simulated NCCL's communicators: making them, asking about them and ending them. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "nccl.h"

#define SPLIT_NO_COLOR (-1)

API(ncclGetVersion, int *version) {
    if (!version) return ncclInvalidArgument;
    *version = NCCL_VERSION;
    return ncclSuccess;
}

API(ncclGetUniqueId, ncclUniqueId *id) {
    return getrandom(id, sizeof *id, 0) == sizeof *id ? ncclSuccess : ncclSystemError;
}

static ncclResult_t create(ncclComm_t *made, const struct ncclComm *fields) {
    if (!made || fields->rank < 0 || fields->rank >= fields->nRanks) return ncclInvalidArgument;
    ncclComm_t comm = malloc(sizeof *comm);
    if (!comm) return ncclSystemError;
    *comm = *fields;
    comm->startMagic = START_MAGIC;
    if (!connect_ranks(comm)) {
        free(comm);
        return ncclSystemError;
    }
    load_kernels();
    *made = comm;
    return ncclSuccess;
}

static ncclResult_t init_rank(ncclComm_t *made, int size, const ncclUniqueId *id, int rank, int device) {
    uint64_t words[sizeof *id / 8], hash = 0;
    memcpy(words, id, sizeof words);
    for (size_t n = 0; n < sizeof words / 8; n++) hash = mix(hash, words[n]);
    return create(made, &(struct ncclComm){.magic = words[0], .commHash = hash, .file_id = hash,
                                           .rank = rank, .nRanks = size, .cudaDev = device});
}

API(ncclCommInitRank, ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    return init_rank(comm, size, &id, rank, 0);
}

API(ncclCommInitRankConfig, ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
    return init_rank(comm, size, &id, rank, 0);
}

API(ncclCommInitRankScalable, ncclComm_t *comm, int size, int rank, int id_count, ncclUniqueId *ids,
    ncclConfig_t *config) {
    return ids && id_count > 0 ? init_rank(comm, size, ids, rank, 0) : ncclInvalidArgument;
}

API(ncclCommInitAll, ncclComm_t *comms, int size, const int *devices) {
    ncclUniqueId id;
    ncclResult_t result = comms ? pncclGetUniqueId(&id) : ncclInvalidArgument;
    for (int rank = 0; rank < size && !result; rank++)
        result = init_rank(&comms[rank], size, &id, rank, devices ? devices[rank] : rank);
    return result;
}

/* As in NCCL 2.18 to 2.22, two splits of one parent with one colour have the same hash. */
API(ncclCommSplit, ncclComm_t parent, int color, int key, ncclComm_t *comm, ncclConfig_t *config) {
    if (!is_valid(parent) || !comm) return ncclInvalidArgument;
    int rank = key, size = parent->nRanks;
    parent->splits++;
    if (parent->ranks) agree_on_split(parent, (struct split_choice){color, key}, &rank, &size);
    *comm = NULL;
    if (color == SPLIT_NO_COLOR) return ncclSuccess;
    return create(comm, &(struct ncclComm){
        .magic = parent->magic, .commHash = mix(parent->commHash, color),
        .file_id = mix(mix(parent->file_id, parent->splits), color),
        .rank = rank, .nRanks = size, .cudaDev = parent->cudaDev});
}

static ncclResult_t destroy(ncclComm_t comm) {
    disconnect_ranks(comm);
    /* NCCL spoils these fields too, so that a later use fails. */
    volatile struct ncclComm *spoiled = comm;
    spoiled->rank = spoiled->nRanks = spoiled->cudaDev = -1;
    spoiled->startMagic = 0;
    free(comm);
    return ncclSuccess;
}

API(ncclCommDestroy, ncclComm_t comm) { return comm ? destroy(comm) : ncclSuccess; }

API(ncclCommAbort, ncclComm_t comm) {
    if (!comm) return ncclSuccess;
    __atomic_store_n(&comm->is_aborted, 1, __ATOMIC_RELAXED);
    return destroy(comm);
}

#define GETTER(name, field)                                        \
    API(name, const ncclComm_t comm, int *value) {                 \
        if (!is_valid(comm) || !value) return ncclInvalidArgument; \
        *value = comm->field;                                      \
        return ncclSuccess;                                        \
    }

GETTER(ncclCommUserRank, rank)
GETTER(ncclCommCount, nRanks)
GETTER(ncclCommCuDevice, cudaDev)

#if NCCL_VERSION >= 23200
/* The fields of ncclCommProperties_t that are filled in, at their real offsets. */
struct properties {
    char header[16];
    int rank, nRanks, cudaDev;
    char others[28];
    uint64_t commHash;
};

API(ncclCommQueryProperties, ncclComm_t comm, struct properties *properties) {
    if (!is_valid(comm) || !properties) return ncclInvalidArgument;
    properties->rank = comm->rank;
    properties->nRanks = comm->nRanks;
    properties->cudaDev = comm->cudaDev;
    properties->commHash = comm->commHash;
    return ncclSuccess;
}
#endif

/* The caller cannot pass 128 bytes by value, so this makes the unique id from a number. */
EXPORTED int simCommInitRank(ncclComm_t *comm, int size, uint64_t number, int rank, uint64_t *hash) {
    ncclUniqueId id = {0};
    memcpy(&id, &number, sizeof number);
    ncclResult_t result = ncclCommInitRank(comm, size, id, rank);
    if (!result && hash) *hash = (*comm)->commHash;
    return result;
}

EXPORTED int simCommHash(ncclComm_t comm, uint64_t *hash) {
    *hash = comm->commHash;
    return ncclSuccess;
}
