/* The simulated libcuda: start-up, and a GPU that is only a queue of time. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"
#include "usage.h"

#define CONTEXT_BYTES (414ull << 20)
#define DEVICE_BYTES (80ull << 30)
#define QUEUE_ENTRIES 1024
#define HOLD_POLL_NS 2000000

__attribute__((used)) int driver_state;

static struct usage unpublished, *usage = &unpublished;
static CUresult lasting_result;
static int blocks_like_the_driver;
static __thread CUresult next_result;
static __thread uint64_t next_delay_ns;

/* The controls that the real driver lacks. The first two act on the thread's next call. */
__attribute__((visibility("default"))) int simFailNextCall(int result) {
    next_result = result;
    return 0;
}

__attribute__((visibility("default"))) int simDelayNextCall(uint64_t ns) {
    next_delay_ns = ns;
    return 0;
}

/* As after a kernel's fault, when the process's context is of no more use. */
__attribute__((visibility("default"))) int simFailEveryLaterCall(int result) {
    lasting_result = result;
    return 0;
}

/* From now on a launch blocks while the queue is full, an asynchronous copy to the host waits for
 * the queue as one to pageable memory does, and a query says whether the queue is empty. Tests of
 * counts go without this, so that their launches take no time. */
__attribute__((visibility("default"))) int simBlockLikeTheDriver(void) {
    blocks_like_the_driver = 1;
    return 0;
}

/* The queue does not empty while it is held, as when a collective waits for other ranks. */
__attribute__((visibility("default"))) int simHoldQueue(int is_held) {
    uint64_t now = now_ns(), since = usage->held_since_ns;
    /* Work that was queued earlier has its own time, which must not count twice. */
    uint64_t start = usage->idle_at_ns > now ? usage->idle_at_ns : now;
    __atomic_store_n(&usage->held_since_ns, is_held ? start : 0, __ATOMIC_RELAXED);
    if (since && now > since) usage->held_ns += now - since;
    return 0;
}

static int is_held(void) { return __atomic_load_n(&usage->held_since_ns, __ATOMIC_RELAXED) != 0; }

/* As while the process exits: every export's guard returns CUDA_ERROR_DEINITIALIZED. */
__attribute__((visibility("default"))) int simBeginShutdown(void) {
    driver_state = 0x321cba00;
    return 0;
}

static void *handle_events(void *unused) {
    pthread_setname_np(pthread_self(), "cuda-EvtHandlr");
    for (;;) pause();
    return unused;
}

/* The real driver starts threads of its own, which never leave it. */
__attribute__((visibility("default"))) int simStartDriverThread(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, handle_events, NULL);
}

/* A wrapper calls this after a failure. Like the driver's log, it overwrites the result in eax. */
__attribute__((used)) int log_failure(void) { return -1; }

CUresult begin_call(void) {
    CUresult result = next_result ?: lasting_result;
    sleep_ns(next_delay_ns);
    next_result = CUDA_SUCCESS;
    next_delay_ns = 0;
    return result;
}

static void sleep_until(uint64_t ns) {
    uint64_t now = now_ns();
    sleep_ns(ns > now ? ns - now : 0);
}

void submit(uint64_t gpu_ns) {
    /* Each entry of the queue holds the time at which its work will be done. */
    static uint64_t done_at_ns[QUEUE_ENTRIES], submissions;
    uint64_t unqueued, *entry = &unqueued;
    if (blocks_like_the_driver) {
        entry = &done_at_ns[__atomic_fetch_add(&submissions, 1, __ATOMIC_RELAXED) % QUEUE_ENTRIES];
        sleep_until(*entry);
    }
    uint64_t now = now_ns();
    *entry = usage->idle_at_ns = (usage->idle_at_ns > now ? usage->idle_at_ns : now) + gpu_ns;
    usage->submitted_ns += gpu_ns;
}

void wait_for_gpu(void) {
    sleep_until(usage->idle_at_ns);
    while (is_held()) sleep_ns(HOLD_POLL_NS);
}

CUresult finish_copy_to_host(CUresult result) {
    if (blocks_like_the_driver && !result) wait_for_gpu();
    return result;
}

CUresult query_gpu(void) {
    int is_busy = blocks_like_the_driver && (usage->idle_at_ns > now_ns() || is_held());
    return begin_call() ?: is_busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

int take_memory(int64_t bytes) {
    if (bytes > (int64_t)(DEVICE_BYTES - usage->memory_bytes)) return 0;
    usage->memory_bytes += bytes;
    return 1;
}

uintptr_t new_handle(void) {
    static uintptr_t last = 0x100000;
    return __atomic_add_fetch(&last, 0x100, __ATOMIC_RELAXED);
}

void publish_usage(CUdevice device) {
    const char *folder = getenv("SIM_GPU_DIR");
    char path[4096];
    if (!folder || usage != &unpublished) return;
    snprintf(path, sizeof path, "%s/process.%d", folder, getpid());
    struct usage first = {.device = device, .memory_bytes = CONTEXT_BYTES};
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    if (write(file, &first, sizeof first) == sizeof first) {
        void *shared = mmap(NULL, sizeof first, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (shared != MAP_FAILED) usage = shared;
    }
    close(file);
}

CALL(EXPORT, cuInit, begin_call(), unsigned flags);

BODY driver_version(int *version) {
    *version = 13020;
    return CUDA_SUCCESS;
}
EXPORT(cuDriverGetVersion, driver_version);

/* As in the real driver, the answer is the address of an export: the newest version that the
 * caller's toolkit knows, and its twin if the caller asks for per-thread streams. */
BODY find_entry(const char *name, void **entry, int toolkit, cuuint64_t flags,
                CUdriverProcAddressQueryResult *status) {
    int v2_since = strstr(name, "Batch") || strstr(name, "Synchronize") ? 13000 : 3020;
    Dl_info self;
    dladdr(&driver_state, &self);
    void *library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    const char *twins[] = {"_ptsz", "_ptds", ""};
    *entry = NULL;
    for (int v2 = toolkit >= v2_since; v2 >= 0; v2--) {
        for (int twin = flags == 2 ? 0 : 2; twin < 3 && !*entry; twin++) {
            char symbol[256];
            snprintf(symbol, sizeof symbol, "%s%s%s", name, v2 ? "_v2" : "", twins[twin]);
            *entry = dlsym(library, symbol);
        }
    }
    dlclose(library);
    if (status) *status = *entry ? 0 : 1;
    return *entry ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
EXPORT(cuGetProcAddress_v2, find_entry);
