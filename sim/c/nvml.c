/* The simulated NVML's functions. Each reads the state file anew, so a test can change it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/time.h>
#include <unistd.h>

#include "nvml_state.h"
#include "usage.h"

#define API __attribute__((visibility("default"))) nvmlReturn_t
#define INDEX(device) ((unsigned)(uintptr_t)(device) - 1)
/* Logs the call, and returns from it if `step` fails. */
#define BEGIN(step)                  \
    log_call(__func__);              \
    nvmlReturn_t result = (step);    \
    if (result) return result

/* For a key that is there only to make a call fail or hang. */
static nvmlReturn_t unless_told_to_fail(const char *kind, unsigned nth, const char *key) {
    unsigned long long ignored;
    nvmlReturn_t result = read_number(kind, nth, key, &ignored);
    int untold = result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_INVALID_ARGUMENT;
    return untold ? NVML_SUCCESS : result;
}

/* With `live=1`, a GPU's figures are its idle ones plus `at_full_load` times its load. */
static nvmlReturn_t figure(nvmlDevice_t device, const char *key, unsigned at_full_load,
                           unsigned *value) {
    unsigned long long number, live;
    nvmlReturn_t result = read_number("gpu", INDEX(device), key, &number);
    if (result) return result;
    if (!read_number("gpu", INDEX(device), "live", &live)) {
        struct resident residents[MAX_RESIDENTS];
        unsigned load = 0;
        for (unsigned n = read_residents(INDEX(device), residents); n--;) load += residents[n].percent;
        number += at_full_load * (load > 100 ? 100 : load) / 100;
    }
    *value = number;
    return NVML_SUCCESS;
}

API nvmlInit_v2(void) {
    BEGIN(unless_told_to_fail("driver", 0, "init"));
    return NVML_SUCCESS;
}

API nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }

API nvmlShutdown(void) { return NVML_SUCCESS; }

API nvmlSystemGetDriverVersion(char *version, unsigned size) {
    return read_text("driver", 0, "version", version, size);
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
    *device = (nvmlDevice_t)(uintptr_t)(index + 1);
    return NVML_SUCCESS;
}

API nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    return read_text("gpu", INDEX(device), "uuid", uuid, size);
}

API nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    BEGIN(read_text("gpu", INDEX(device), "name", name, size));
    for (char *gap; (gap = strchr(name, '_'));) *gap = ' ';
    return NVML_SUCCESS;
}

API nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    return figure(device, "minor", 0, minor);
}

API nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    memset(pci, 0, sizeof *pci);
    BEGIN(figure(device, "bus", 0, &pci->bus));
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
    return NVML_SUCCESS;
}

API nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius) {
    log_call(__func__);
    return figure(device, "temperature", 42, celsius);
}

API nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    return figure(device, "milliwatts", 520000, milliwatts);
}

API nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    rates->memory = 0;
    return figure(device, "utilization", 100, &rates->gpu);
}

API nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    unsigned long long live;
    BEGIN(read_number("gpu", INDEX(device), "total", &memory->total));
    if ((result = read_number("gpu", INDEX(device), "used", &memory->used))) return result;
    if (!read_number("gpu", INDEX(device), "live", &live)) {
        struct resident residents[MAX_RESIDENTS];
        for (unsigned n = read_residents(INDEX(device), residents); n--;)
            memory->used += residents[n].memory_bytes;
    }
    memory->reserved = 0;
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

API nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                            nvmlProcessInfo_t *processes) {
    BEGIN(unless_told_to_fail("gpu", INDEX(device), "processes"));
    struct resident residents[MAX_RESIDENTS];
    unsigned room = *count;
    *count = read_residents(INDEX(device), residents);
    if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned n = 0; n < *count; n++)
        processes[n] = (nvmlProcessInfo_t){residents[n].pid, residents[n].memory_bytes, ~0u, ~0u};
    return NVML_SUCCESS;
}

/* Like the real one: idle processes are left out, and the size asked for is always 100. */
API nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                    unsigned *count, unsigned long long after) {
    unsigned ignored;
    BEGIN(figure(device, "utilization", 0, &ignored));
    struct resident residents[MAX_RESIDENTS];
    unsigned room = samples ? *count : 0, busy = 0;
    struct timeval now;
    gettimeofday(&now, NULL);
    for (unsigned n = 0, all = read_residents(INDEX(device), residents); n < all; n++) {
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
