/* NVML's types, as far as the simulator uses them. With REAL_HEADERS they come from NVIDIA's
 * nvml.h instead, which checks each function's signature. */
#pragma once

#ifdef REAL_HEADERS
#include <nvml.h>
#else
typedef int nvmlReturn_t;
typedef unsigned nvmlTemperatureSensors_t, nvmlTemperatureThresholds_t, nvmlClockType_t,
    nvmlMemoryErrorType_t, nvmlEccCounterType_t, nvmlPcieUtilCounter_t, nvmlEnableState_t;
typedef struct Opaque *nvmlDevice_t, *nvmlEventSet_t, *nvmlGpmSample_t;
typedef struct { unsigned gpu, memory; } nvmlUtilization_t;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } nvmlMemory_v2_t;
typedef struct {
    char busIdLegacy[16];
    unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
    char busId[32];
} nvmlPciInfo_t;
typedef struct {
    unsigned pid;
    unsigned long long usedGpuMemory;
    unsigned gpuInstanceId, computeInstanceId;
} nvmlProcessInfo_t;
typedef struct {
    unsigned pid;
    unsigned long long timeStamp;
    unsigned smUtil, memUtil, encUtil, decUtil;
} nvmlProcessUtilizationSample_t;
typedef struct {
    unsigned fieldId, scopeId;
    long long timestamp, latencyUsec;
    unsigned valueType;
    nvmlReturn_t nvmlReturn;
    union { unsigned long long ullVal; } value;
} nvmlFieldValue_t;
typedef struct {
    nvmlDevice_t device;
    unsigned long long eventType, eventData;
    unsigned gpuInstanceId, computeInstanceId;
} nvmlEventData_t;
typedef struct { unsigned version, isSupportedDevice; } nvmlGpmSupport_t;
typedef struct {
    unsigned version, numMetrics;
    nvmlGpmSample_t sample1, sample2;
    struct { unsigned metricId; nvmlReturn_t nvmlReturn; double value; char *names[3]; } metrics[];
} nvmlGpmMetricsGet_t;
typedef struct {
    int isGridLicenseSupported;
    unsigned licensableFeaturesCount;
    struct { unsigned featureCode, featureState; } gridLicensableFeatures[1];
} nvmlGridLicensableFeatures_t;
enum { nvmlEventTypeXidCriticalError = 8, NVML_VALUE_TYPE_UNSIGNED_LONG_LONG = 3 };
enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_INVALID_ARGUMENT = 2,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_DRIVER_NOT_LOADED = 9,
    NVML_ERROR_TIMEOUT = 10,
};
#endif
