/* How the simulated NCCL's ranks wait for each other. Each communicator has a file in the folder
 * that SIM_NCCL_DIR names. A thread plays the GPU: it takes the process's operations in order, says
 * in the file that each has started, and waits until the other ranks say the same. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "nccl.h"
#include "usage.h"

#define MAX_RANKS 1024
#define QUEUE_ENTRIES 1024
#define POLL_NS 2000000
/* No rank's GPU is more than one group ahead of another's. */
#define KEPT_SIGNATURES (2 * MAX_GROUP)

int simHoldQueue(int is_held);

/* What one rank has started. Only that rank writes it. */
struct rank_state {
    _Atomic uint64_t collectives, splits;
    uint64_t signatures[KEPT_SIGNATURES];
    struct split_choice choices[2];
    _Atomic uint64_t sends[MAX_RANKS], receives[MAX_RANKS];
};

static struct operation queue[QUEUE_ENTRIES];
static uint64_t queued, finished;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

int connect_ranks(ncclComm_t comm) {
    const char *folder = getenv("SIM_NCCL_DIR");
    if (!folder) return 1;
    if (comm->nRanks > MAX_RANKS) return 0;
    char path[4096];
    snprintf(path, sizeof path, "%s/communicator.%016lx", folder, comm->file_id);
    size_t bytes = comm->nRanks * sizeof *comm->ranks;
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0) return 0;
    comm->ranks = ftruncate(file, bytes) ? MAP_FAILED
                                         : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return comm->ranks != MAP_FAILED;
}

void disconnect_ranks(ncclComm_t comm) {
    if (!comm->ranks) return;
    pthread_mutex_lock(&lock);
    while (comm->unfinished_operations) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    munmap(comm->ranks, comm->nRanks * sizeof *comm->ranks);
}

static uint64_t signature(const struct operation *operation) {
    return mix(mix(mix(mix(0, operation->function), operation->count), operation->type), operation->peer);
}

static void start(struct operation *operation) {
    struct rank_state *own = &operation->comm->ranks[operation->comm->rank];
    if (operation->function == SEND) {
        operation->sequence = ++own->sends[operation->peer];
    } else if (operation->function == RECEIVE) {
        operation->sequence = ++own->receives[operation->peer];
    } else {
        own->signatures[(own->collectives + 1) % KEPT_SIGNATURES] = signature(operation);
        operation->sequence = ++own->collectives;
    }
}

static int has_ended(const struct operation *operation) {
    ncclComm_t comm = operation->comm;
    uint64_t sequence = operation->sequence;
    if (__atomic_load_n(&comm->is_aborted, __ATOMIC_RELAXED)) return 1;
    struct rank_state *peer = &comm->ranks[operation->peer];
    if (operation->function == SEND) return peer->receives[comm->rank] >= sequence;
    if (operation->function == RECEIVE) return peer->sends[comm->rank] >= sequence;
    for (peer = comm->ranks; peer < comm->ranks + comm->nRanks; peer++) {
        if (peer->collectives < sequence) return 0;
        if (peer->signatures[sequence % KEPT_SIGNATURES] != signature(operation)) return 0;
    }
    return 1;
}

/* Runs the group at the head of the queue, and returns the position after it. */
static uint64_t run_group(void) {
    uint64_t end = finished;
    do start(&queue[end % QUEUE_ENTRIES]);
    while (!queue[end++ % QUEUE_ENTRIES].is_last_of_group);
    for (uint64_t n = finished; n < end; n++)
        while (!has_ended(&queue[n % QUEUE_ENTRIES])) sleep_ns(POLL_NS);
    return end;
}

static void *run_queue(void *unused) {
    pthread_setname_np(pthread_self(), "sim-nccl");
    pthread_mutex_lock(&lock);
    for (;;) {
        while (finished == queued) pthread_cond_wait(&changed, &lock);
        pthread_mutex_unlock(&lock);
        uint64_t end = run_group();
        pthread_mutex_lock(&lock);
        while (finished < end) queue[finished++ % QUEUE_ENTRIES].comm->unfinished_operations--;
        if (finished == queued) simHoldQueue(0);
        pthread_cond_broadcast(&changed);
    }
    return NULL;
}

void await_ranks(const struct operation *group, int length) {
    if (!length || !group->comm->ranks) return;
    pthread_mutex_lock(&lock);
    pthread_t thread;
    if (!queued) pthread_create(&thread, NULL, run_queue, NULL);
    while (queued + length - finished > QUEUE_ENTRIES) pthread_cond_wait(&changed, &lock);
    if (finished == queued) simHoldQueue(1);
    for (int n = 0; n < length; n++) {
        struct operation *entry = &queue[queued++ % QUEUE_ENTRIES];
        *entry = group[n];
        entry->is_last_of_group = n == length - 1;
        entry->comm->unfinished_operations++;
    }
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

void agree_on_split(ncclComm_t parent, struct split_choice choice, int *rank, int *size) {
    /* A rank can be one split ahead of another, so two choices are kept. */
    int turn = parent->splits % 2;
    parent->ranks[parent->rank].choices[turn] = choice;
    parent->ranks[parent->rank].splits = parent->splits;
    *rank = *size = 0;
    for (int other = 0; other < parent->nRanks; other++) {
        while (parent->ranks[other].splits < parent->splits) sleep_ns(POLL_NS);
        struct split_choice theirs = parent->ranks[other].choices[turn];
        if (theirs.color != choice.color) continue;
        *size += 1;
        *rank += theirs.key < choice.key || (theirs.key == choice.key && other < parent->rank);
    }
}
