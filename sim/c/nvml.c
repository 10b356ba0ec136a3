/* The simulated NVML: start-up, identities, MIG devices and events. Each function reads the state
 * file anew, so a test can change it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "nvml_state.h"
#include "usage.h"

API nvmlInit_v2(void) {
    BEGIN(unless_told_to_fail("driver", 0, "init"));
    /* Stands for the device nodes, which the real library keeps open. */
    open(in_folder("in-use"), O_WRONLY | O_CREAT, 0644);
    return NVML_SUCCESS;
}

API nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }

API nvmlShutdown(void) {
    unlink(in_folder("in-use"));
    return NVML_SUCCESS;
}

API nvmlSystemGetDriverVersion(char *version, unsigned size) {
    nvmlReturn_t result = read_text("driver", 0, "version", version, size);
    if (result != NVML_ERROR_NOT_SUPPORTED && result != NVML_ERROR_INVALID_ARGUMENT) return result;
    snprintf(version, size, "595.0-simulated");
    return NVML_SUCCESS;
}

/* The real library talks to the driver, which must not pass for a tenant's work. */
static void call_the_driver(void) {
    char node[128];
    int file = read_text("driver", 0, "node", node, sizeof node) ? -1 : open(node, O_RDWR);
    if (file < 0) return;
    if (!ioctl(file, _IO('F', 200), NULL)) log_call("ioctl");
    close(file);
}

API nvmlDeviceGetCount_v2(unsigned *count) {
    call_the_driver();
    BEGIN(unless_told_to_fail("driver", 0, "count"));
    char none;
    for (*count = 0; (result = read_text("gpu", *count, "", &none, 1)) == NVML_ERROR_NOT_SUPPORTED;)
        ++*count;
    return result == NVML_ERROR_INVALID_ARGUMENT ? NVML_SUCCESS : result;
}

API nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    BEGIN(unless_told_to_fail("gpu", index, "handle"));
    *device = HANDLE(index);
    return NVML_SUCCESS;
}

API nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    return read_text(LINE(device), "uuid", uuid, size);
}

API nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    BEGIN(read_text(LINE(device), "name", name, size));
    for (char *gap; (gap = strchr(name, '_'));) *gap = ' ';
    return NVML_SUCCESS;
}

API nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    return READ(device, minor, "minor");
}

API nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    memset(pci, 0, sizeof *pci);
    BEGIN(READ(device, &pci->bus, "bus"));
    READ(device, &pci->domain, "domain");
    snprintf(pci->busId, sizeof pci->busId, "%08X:%02X:00.0", pci->domain, pci->bus);
    return NVML_SUCCESS;
}

API nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    BEGIN(READ(device, current, "mig"));
    *pending = *current;
    return NVML_SUCCESS;
}

API nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    *count = 7;
    return NVML_SUCCESS;
}

API nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *found) {
    unsigned long long gpu;
    for (unsigned nth = 0; !read_number("mig", nth, "gpu", &gpu); nth++) {
        if (gpu != NUMBER(device) || index--) continue;
        *found = HANDLE(FIRST_MIG + nth);
        return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

API nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) { return READ(device, id, "gi"); }

API nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    return READ(device, id, "ci");
}

/* It follows the file `xids` from where that ended when the set was made. */
struct event_set {
    FILE *xids;
    unsigned long long gpus;
};

API nvmlEventSetCreate(nvmlEventSet_t *handle) {
    FILE *xids = fopen(in_folder("xids"), "r");
    if (!xids) return NVML_ERROR_NOT_SUPPORTED;
    fseek(xids, 0, SEEK_END);
    struct event_set *set = calloc(1, sizeof *set);
    set->xids = xids;
    *handle = (nvmlEventSet_t)set;
    return NVML_SUCCESS;
}

API nvmlEventSetFree(nvmlEventSet_t handle) {
    fclose(((struct event_set *)handle)->xids);
    free(handle);
    return NVML_SUCCESS;
}

API nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t handle) {
    if (types & nvmlEventTypeXidCriticalError)
        __sync_fetch_and_or(&((struct event_set *)handle)->gpus, 1ull << NUMBER(device));
    return NVML_SUCCESS;
}

API nvmlEventSetWait_v2(nvmlEventSet_t handle, nvmlEventData_t *event, unsigned milliseconds) {
    struct event_set *set = (struct event_set *)handle;
    for (uint64_t end = now_ns() + milliseconds * 1000000ull; now_ns() < end; sleep_ns(10000000)) {
        clearerr(set->xids);
        for (unsigned gpu, code; fscanf(set->xids, "%u %u", &gpu, &code) == 2;) {
            if (!(set->gpus >> gpu & 1)) continue;
            *event = (nvmlEventData_t){HANDLE(gpu), nvmlEventTypeXidCriticalError, code, ~0u, ~0u};
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_TIMEOUT;
}
