/* The simulated NVML's readings. Where a call picks one by number, that number ends the key. */
#include <stdlib.h>

#include "nvml_state.h"
#include "usage.h"

#define MAX_LIVE_GPUS 64
#define FULL_LOAD_MILLIWATTS 520000

/* With `live=1`, a GPU's figures are its idle ones plus `at_full_load` times its load. */
static nvmlReturn_t figure(nvmlDevice_t device, const char *key, unsigned at_full_load,
                           unsigned *value) {
    unsigned live, load = 0;
    nvmlReturn_t result = READ(device, value, key);
    if (result || READ(device, &live, "live")) return result;
    struct resident residents[MAX_RESIDENTS];
    for (unsigned n = read_residents(NUMBER(device), residents); n--;) load += residents[n].percent;
    *value += at_full_load * (load > 100 ? 100 : load) / 100;
    return NVML_SUCCESS;
}

API nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius) {
    log_call(__func__);
    return figure(device, "temperature", 42, celsius);
}

API nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    return figure(device, "milliwatts", FULL_LOAD_MILLIWATTS, milliwatts);
}

/* With `live=1`, the energy grows by the present power for the time since the last call. */
API nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
    static struct { uint64_t read_at_ns, millijoules; } meters[MAX_LIVE_GPUS];
    unsigned live, milliwatts, gpu = NUMBER(device);
    BEGIN(READ(device, millijoules, "energy"));
    if (READ(device, &live, "live") || gpu >= MAX_LIVE_GPUS) return NVML_SUCCESS;
    uint64_t now = now_ns();
    if (meters[gpu].read_at_ns && !figure(device, "milliwatts", FULL_LOAD_MILLIWATTS, &milliwatts))
        meters[gpu].millijoules += milliwatts * ((now - meters[gpu].read_at_ns) / 1e9);
    meters[gpu].read_at_ns = now;
    *millijoules += meters[gpu].millijoules;
    return NVML_SUCCESS;
}

API nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    rates->memory = 0;
    READ(device, &rates->memory, "memory_utilization");
    return figure(device, "utilization", 100, &rates->gpu);
}

API nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    unsigned live;
    BEGIN(READ(device, &memory->total, "total") ?: READ(device, &memory->used, "used"));
    if (!READ(device, &live, "live")) {
        struct resident residents[MAX_RESIDENTS];
        for (unsigned n = read_residents(NUMBER(device), residents); n--;)
            memory->used += residents[n].memory_bytes;
    }
    memory->reserved = 0;
    READ(device, &memory->reserved, "reserved");
    memory->free = memory->total - memory->used - memory->reserved;
    return NVML_SUCCESS;
}

#define PLAIN(function, type, key) \
    API nvmlDeviceGet##function(nvmlDevice_t device, type *value) { return READ(device, value, key); }
#define PICKED(function, picker, type, key)                                  \
    API nvmlDeviceGet##function(nvmlDevice_t device, picker which, type *value) { \
        return READ(device, value, key ".%u", which);                        \
    }
#define CODEC(function, key)                                                          \
    API nvmlDeviceGet##function(nvmlDevice_t device, unsigned *value, unsigned *period) { \
        *period = 167000;                                                             \
        return READ(device, value, key);                                              \
    }

PLAIN(FanSpeed, unsigned, "fan")
PLAIN(EnforcedPowerLimit, unsigned, "power_limit")
PLAIN(CurrPcieLinkGeneration, unsigned, "pcie_generation")
PLAIN(MaxPcieLinkGeneration, unsigned, "pcie_max_generation")
PLAIN(CurrPcieLinkWidth, unsigned, "pcie_width")
PLAIN(MaxPcieLinkWidth, unsigned, "pcie_max_width")
PLAIN(PcieReplayCounter, unsigned, "pcie_replays")
#ifdef OLD_DRIVER
PLAIN(CurrentClocksThrottleReasons, unsigned long long, "reasons")
#else
PLAIN(CurrentClocksEventReasons, unsigned long long, "reasons")
#endif
PICKED(TemperatureThreshold, nvmlTemperatureThresholds_t, unsigned, "threshold")
PICKED(ClockInfo, nvmlClockType_t, unsigned, "clock")
PICKED(MaxClockInfo, nvmlClockType_t, unsigned, "max_clock")
PICKED(PcieThroughput, nvmlPcieUtilCounter_t, unsigned, "pcie")
PICKED(NvLinkState, unsigned, nvmlEnableState_t, "nvlink")
CODEC(EncoderUtilization, "encoder")
CODEC(DecoderUtilization, "decoder")

API nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                nvmlEccCounterType_t counter, unsigned long long *count) {
    return READ(device, count, "ecc.%u.%u", type, counter);
}

API nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *correctable, unsigned *uncorrectable,
                              unsigned *pending, unsigned *failed) {
    return READ(device, correctable, "rows.0") ?: READ(device, uncorrectable, "rows.1")
           ?: READ(device, pending, "rows.2") ?: READ(device, failed, "rows.3");
}

API nvmlDeviceGetGridLicensableFeatures_v4(nvmlDevice_t device, nvmlGridLicensableFeatures_t *all) {
    all->isGridLicenseSupported = !READ(device, &all->gridLicensableFeatures[0].featureState, "licensed");
    all->licensableFeaturesCount = all->isGridLicenseSupported;
    return NVML_SUCCESS;
}

API nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->nvmlReturn =
            read_long(device, &field->value.ullVal, "field.%u.%d", field->fieldId, field->scopeId);
    }
    return NVML_SUCCESS;
}

/* A GPM sample only remembers whose it is. */
API nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    support->isSupportedDevice = 0;
    READ(device, &support->isSupportedDevice, "gpm");
    return NVML_SUCCESS;
}

API nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    *sample = malloc(sizeof(nvmlDevice_t));
    return NVML_SUCCESS;
}

API nvmlGpmSampleFree(nvmlGpmSample_t sample) {
    free(sample);
    return NVML_SUCCESS;
}

API nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    *(nvmlDevice_t *)sample = device;
    return NVML_SUCCESS;
}

API nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned wanted, nvmlGpmSample_t sample) {
    unsigned gpu, id;
    for (unsigned number = FIRST_MIG; !READ(HANDLE(number), &gpu, "gpu"); number++)
        if (gpu == NUMBER(device) && !READ(HANDLE(number), &id, "gi") && id == wanted)
            return nvmlGpmSampleGet(HANDLE(number), sample);
    return NVML_ERROR_INVALID_ARGUMENT;
}

API nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    nvmlDevice_t device = *(nvmlDevice_t *)request->sample2;
    if (request->sample1 == request->sample2 || *(nvmlDevice_t *)request->sample1 != device)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned n = 0; n < request->numMetrics; n++)
        request->metrics[n].nvmlReturn =
            READ(device, &request->metrics[n].value, "gpm.%u", request->metrics[n].metricId);
    return NVML_SUCCESS;
}
