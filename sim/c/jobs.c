/* Workloads for the demo and for profiles. Usage: jobs KIND DEVICE [NAME] */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cuda_types.h"
#include "usage.h"

#define MIB (1ull << 20)
#define MS 1000000ull

CUresult cuInit(unsigned);
CUresult cuDevicePrimaryCtxRetain(CUcontext *, CUdevice);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuModuleLoadData(CUmodule *, const void *);
CUresult cuModuleGetFunction(CUfunction *, CUmodule, const char *);
CUresult cuMemAlloc_v2(CUdeviceptr *, size_t);
CUresult cuMemFree_v2(CUdeviceptr);
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr, const void *, size_t, CUstream);
CUresult cuMemcpyDtoHAsync_v2(void *, CUdeviceptr, size_t, CUstream);
CUresult cuStreamQuery(CUstream);
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream, void **, void **);
CUresult cuGraphLaunch(CUgraphExec, CUstream);
CUresult cuStreamSynchronize(CUstream);
CUresult cuLinkCreate_v2(unsigned, CUjit_option *, void **, CUlinkState *);
CUresult cuLinkComplete(CUlinkState, void **, size_t *);
int simDelayNextCall(uint64_t);
int simBlockLikeTheDriver(void);

static char host_buffer[4096];
static CUfunction gemm, elementwise, all_reduce;

static void load_kernels(void) {
    CUmodule module;
    cuModuleLoadData(&module, host_buffer);
    cuModuleGetFunction(&gemm, module, "_ZN3sim4gemmILi128EEEvPKfS2_Pf");
    cuModuleGetFunction(&elementwise, module, "_ZN3sim11elementwiseIfEEvPT_");
    cuModuleGetFunction(&all_reduce, module, "sim_all_reduce");
}

static CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr address = 0;
    cuMemAlloc_v2(&address, bytes);
    return address;
}

static void launch(CUfunction kernel, unsigned blocks, unsigned repeats) {
    cuLaunchKernel(kernel, blocks, repeats, 1, 256, 1, 1, 0, NULL, NULL, NULL);
}

/* PyTorch's .item() and .cpu(). The copy does the waiting, and the wait then returns at once. */
static void read_back(CUdeviceptr from, size_t bytes) {
    cuMemcpyDtoHAsync_v2(host_buffer, from, bytes, NULL);
    cuStreamSynchronize(NULL);
}

static void training_step(CUdeviceptr batch) {
    sleep_ns(8 * MS); /* the data loader */
    cuMemcpyHtoDAsync_v2(batch, host_buffer, 38 * MIB, NULL);
    for (int layer = 0; layer < 3 * 48; layer++) {
        launch(gemm, 4096, 1);
        launch(elementwise, 512, 1);
    }
    read_back(batch, 4); /* the loss */
}

static void training(void) {
    for (CUdeviceptr model = allocate(52000 * MIB);;) training_step(model);
}

static void inference(void) {
    for (CUdeviceptr cache = allocate(61000 * MIB);;) {
        cuMemcpyHtoDAsync_v2(cache, host_buffer, 2048, NULL);
        for (int token = 20 + rand() % 100; token--;) {
            cuGraphLaunch((CUgraphExec)0xe00, NULL);
            read_back(cache, 8);
        }
        sleep_ns(rand() % 400 * MS); /* until the next request */
    }
}

static void leak(void) {
    for (;;) {
        CUdeviceptr never_freed = allocate(24 * MIB);
        if (never_freed) cuMemcpyHtoDAsync_v2(never_freed, host_buffer, 24 * MIB, NULL);
        for (int kernel = 0; kernel < 40; kernel++) launch(elementwise, 8192, 1);
        cuStreamSynchronize(NULL);
        sleep_ns(200 * MS);
    }
}

/* A notebook that is idle but for one cell, which runs at SIGUSR1 and briefly takes much memory. */
static void burst(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    allocate(2048 * MIB);
    for (int received; !sigwait(&signals, &received);) {
        CUdeviceptr scratch = allocate(44 * 1024 * MIB);
        launch(gemm, 4096, 1);
        sleep_ns(3000 * MS);
        cuMemFree_v2(scratch);
    }
}

/* Trains for a while, then launches a collective that spins on the GPU for days. */
static CUdeviceptr begin_hang(void) {
    CUdeviceptr model = allocate(47000 * MIB);
    for (int step = 0; step < 40; step++) training_step(model);
    launch(all_reduce, 1u << 31, 4096);
    return model;
}

static void hang(void) {
    begin_hang();
    cuStreamSynchronize(NULL);
}

static void hang_in_launch(void) {
    for (begin_hang();;) launch(elementwise, 512, 1);
}

static void hang_in_copy(void) { read_back(begin_hang(), 4); }

static void hang_polling(void) {
    for (begin_hang(); cuStreamQuery(NULL);) sleep_ns(MS);
}

static void hang_outside_the_driver(void) {
    begin_hang();
    pause();
}

static void *send_heartbeats(void *flag) {
    for (;; sleep_ns(500 * MS)) cuMemcpyHtoDAsync_v2(*(CUdeviceptr *)flag, host_buffer, 64, NULL);
    return NULL;
}

static void hang_with_heartbeat(void) {
    pthread_t thread;
    CUdeviceptr flag = begin_hang();
    pthread_create(&thread, NULL, send_heartbeats, &flag);
    cuStreamSynchronize(NULL);
}

/* The rank that those wait for. It stops at the same step, with nothing on its GPU. */
static void absent_rank(void) {
    CUdeviceptr model = allocate(47000 * MIB);
    for (int step = 0; step < 40; step++) training_step(model);
    pause();
}

/* Tiny kernels, with a framework's few microseconds between them. */
static void launching(void) {
    for (;; launch(elementwise, 1, 1))
        for (uint64_t until = now_ns() + 30000; now_ns() < until;) {}
}

static void copying(void) {
    for (CUdeviceptr weights = allocate(1024 * MIB);; launch(gemm, 64, 1), cuStreamSynchronize(NULL)) {
        cuMemcpyHtoDAsync_v2(weights, host_buffer, 1024 * MIB, NULL);
        cuStreamSynchronize(NULL);
    }
}

static void starving(void) {
    for (CUdeviceptr batch = allocate(MIB);; cuStreamSynchronize(NULL)) {
        sleep_ns(60 * MS);
        cuMemcpyHtoDAsync_v2(batch, host_buffer, MIB, NULL);
        launch(gemm, 4096, 1);
    }
}

static void compiling(void) {
    for (CUlinkState link;; launch(gemm, 64, 1)) {
        cuLinkCreate_v2(0, NULL, NULL, &link);
        simDelayNextCall(80 * MS);
        cuLinkComplete(link, NULL, NULL);
    }
}

int main(int count, char **arguments) {
    const struct { const char *name; void (*run)(void); } jobs[] = {
        {"training", training}, {"inference", inference}, {"leak", leak}, {"hang", hang},
        {"hang-launch", hang_in_launch}, {"hang-copy", hang_in_copy}, {"hang-poll", hang_polling},
        {"hang-lock", hang_outside_the_driver}, {"hang-beat", hang_with_heartbeat},
        {"absent", absent_rank}, {"burst", burst},
        {"launching", launching}, {"copying", copying}, {"starving", starving}, {"compiling", compiling}};
    for (size_t n = 0; count >= 3 && n < sizeof jobs / sizeof *jobs; n++) {
        if (strcmp(arguments[1], jobs[n].name)) continue;
        char name[16];
        snprintf(name, sizeof name, "sim-%s", jobs[n].name);
        prctl(PR_SET_NAME, count > 3 ? arguments[3] : name);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        CUcontext context;
        simBlockLikeTheDriver();
        cuInit(0);
        cuDevicePrimaryCtxRetain(&context, atoi(arguments[2]));
        cuCtxSetCurrent(context);
        load_kernels();
        jobs[n].run();
        return 0;
    }
    fputs("usage: jobs KIND DEVICE [NAME]; sim/README.md has the kinds\n", stderr);
    return 2;
}
