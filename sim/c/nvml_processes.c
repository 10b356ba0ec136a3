/* The simulated NVML's lists of processes. */
#include <string.h>
#include <sys/time.h>

#include "nvml_state.h"

static nvmlReturn_t list(nvmlDevice_t device, enum list wanted, unsigned *count, void *entries) {
    nvmlReturn_t result = unless_told_to_fail(LINE(device), "processes");
    if (result) return result;
    unsigned long long stride = sizeof(nvmlProcessInfo_t);
    read_number("driver", 0, "stride", &stride);
    unsigned gpu = NUMBER(device), room = *count;
    int is_whole = READ(device, &gpu, "gpu") != NVML_SUCCESS;

    struct resident residents[MAX_RESIDENTS];
    *count = 0;
    for (struct resident *one = residents, *end = one + read_residents(gpu, one); one < end; one++) {
        nvmlDevice_t instance = HANDLE(FIRST_MIG + one->mig_line);
        if (one->list != wanted || !(is_whole || instance == device)) continue;
        nvmlProcessInfo_t entry = {one->pid, one->memory_bytes, NO_INSTANCE, NO_INSTANCE};
        if (one->mig_line != NO_INSTANCE) {
            READ(instance, &entry.gpuInstanceId, "gi");
            READ(instance, &entry.computeInstanceId, "ci");
        }
        if (*count < room) memcpy(memset(entries + *count * stride, 0, stride), &entry, sizeof entry);
        ++*count;
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(function, which)                                                  \
    API function(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *entries) { \
        log_call(__func__);                                                    \
        return list(device, which, count, entries);                            \
    }

#ifdef OLD_DRIVER
LIST(nvmlDeviceGetComputeRunningProcesses_v2, COMPUTE)
#else
LIST(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, MPS)
#endif

/* Like the real one: idle processes are left out, and the size asked for is always 100. */
API nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                    unsigned *count, unsigned long long after) {
    unsigned ignored;
    BEGIN(READ(device, &ignored, "utilization"));
    struct resident residents[MAX_RESIDENTS];
    unsigned room = samples ? *count : 0, busy = 0;
    struct timeval now;
    gettimeofday(&now, NULL);
    for (unsigned n = 0, all = read_residents(NUMBER(device), residents); n < all; n++) {
        if (!residents[n].percent) continue;
        if (busy < room)
            samples[busy] = (nvmlProcessUtilizationSample_t){
                residents[n].pid, now.tv_sec * 1000000ull + now.tv_usec, residents[n].percent};
        busy++;
    }
    if (!busy) return NVML_ERROR_NOT_FOUND;
    *count = busy > room && busy < 100 ? 100 : busy;
    return busy > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
