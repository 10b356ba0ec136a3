"""Reads the first GPU through nvidia-ml-py, and prints the series that the agent should have."""

import json

import pynvml as nv

nv.nvmlInit()
gpu = nv.nvmlDeviceGetHandleByIndex(0)
ALL_LINKS = 0xFFFFFFFF


def get(name, *arguments, **options):
    return getattr(nv, f"nvmlDeviceGet{name}")(gpu, *arguments, **options)


def field(name, scope=0):
    (found,) = get("FieldValues", [(getattr(nv, f"NVML_FI_DEV_{name}"), scope)])
    return found.value.ullVal if found.nvmlReturn == nv.NVML_SUCCESS else 0


def gpm(name):
    request = nv.c_nvmlGpmMetricsGet_t(version=nv.NVML_GPM_METRICS_GET_VERSION, numMetrics=2)
    request.sample1 = nv.nvmlGpmSampleGet(gpu, nv.nvmlGpmSampleAlloc())
    request.sample2 = nv.nvmlGpmSampleGet(gpu, nv.nvmlGpmSampleAlloc())
    request.metrics[1].metricId = getattr(nv, f"NVML_GPM_METRIC_{name}")
    return nv.nvmlGpmMetricsGet(request).metrics[1].value


memory = get("MemoryInfo", version=nv.nvmlMemory_v2)
links = range(field("NVLINK_LINK_COUNT"))
rows = get("RemappedRows")
series = {
    "temperature_celsius": get("Temperature", nv.NVML_TEMPERATURE_GPU),
    "memory_temperature_celsius": field("MEMORY_TEMP"),
    "fan_speed_ratio": get("FanSpeed") / 100,
    "power_watts": get("PowerUsage") / 1000,
    "power_limit_watts": get("EnforcedPowerLimit") / 1000,
    "energy_joules_total": get("TotalEnergyConsumption") / 1000,
    "clock_hertz clock=sm": get("ClockInfo", nv.NVML_CLOCK_SM) * 1e6,
    "clock_hertz clock=memory": get("ClockInfo", nv.NVML_CLOCK_MEM) * 1e6,
    "clock_max_hertz clock=sm": get("MaxClockInfo", nv.NVML_CLOCK_SM) * 1e6,
    "utilization_ratio": get("UtilizationRates").gpu / 100,
    "memory_utilization_ratio": get("UtilizationRates").memory / 100,
    "encoder_utilization_ratio": get("EncoderUtilization")[0] / 100,
    "decoder_utilization_ratio": get("DecoderUtilization")[0] / 100,
    "engine_active_ratio": gpm("GRAPHICS_UTIL") / 100,
    "sm_active_ratio": gpm("SM_UTIL") / 100,
    "sm_occupancy_ratio": gpm("SM_OCCUPANCY") / 100,
    "pipe_active_ratio pipe=tensor": gpm("ANY_TENSOR_UTIL") / 100,
    "memory_bandwidth_ratio": gpm("DRAM_BW_UTIL") / 100,
    "throttled_seconds_total reason=power_cap": field("PERF_POLICY_POWER") / 1e9,
    "throttled_seconds_total reason=thermal": field("PERF_POLICY_THERMAL") / 1e9,
    "remapped_rows_total cause=correctable": rows[0],
    "remapped_rows_total cause=uncorrectable": rows[1],
    "row_remap_pending": rows[2],
    "row_remap_failed": rows[3],
    "pcie_link_generation": get("CurrPcieLinkGeneration"),
    "pcie_link_max_generation": get("MaxPcieLinkGeneration"),
    "pcie_link_width": get("CurrPcieLinkWidth"),
    "pcie_link_max_width": get("MaxPcieLinkWidth"),
    "pcie_replays_total": get("PcieReplayCounter"),
    # The state has a GPM figure for one direction only.
    "pcie_bytes_per_second direction=receive": gpm("PCIE_RX_PER_SEC") * 2**20,
    "pcie_bytes_per_second direction=transmit": get("PcieThroughput", nv.NVML_PCIE_UTIL_TX_BYTES)
    * 1024,
    "nvlink_links": len(links),
    "nvlink_links_up": sum(get("NvLinkState", link) for link in links),
    "nvlink_bytes_total direction=transmit": field("NVLINK_THROUGHPUT_DATA_TX", ALL_LINKS) * 1024,
    "nvlink_bytes_total direction=receive": field("NVLINK_THROUGHPUT_DATA_RX", ALL_LINKS) * 1024,
    "mig_enabled": get("MigMode")[0],
    "vgpu_licensed": get("GridLicensableFeatures").gridLicensableFeatures[0].featureState,
}
for part in ("used", "free", "reserved", "total"):
    series[f"memory_{part}_bytes"] = getattr(memory, part)
for name in ("slowdown", "shutdown"):
    threshold = getattr(nv, f"NVML_TEMPERATURE_THRESHOLD_{name.upper()}")
    celsius = get("TemperatureThreshold", threshold)
    series[f"temperature_threshold_celsius threshold={name}"] = celsius
for pipe in ("fp64", "fp32", "fp16"):
    series[f"pipe_active_ratio pipe={pipe}"] = gpm(f"{pipe.upper()}_UTIL") / 100
for kind in ("replay", "recovery", "crc"):
    errors = sum(field(f"NVLINK_ERROR_DL_{kind.upper()}", link) for link in links)
    series[f"nvlink_errors_total type={kind}"] = errors
for name, counter in (("ecc", nv.NVML_VOLATILE_ECC), ("ecc_lifetime", nv.NVML_AGGREGATE_ECC)):
    for kind in ("corrected", "uncorrected"):
        errors = getattr(nv, f"NVML_MEMORY_ERROR_TYPE_{kind.upper()}")
        series[f"{name}_errors_total type={kind}"] = get("TotalEccErrors", errors, counter)
for reason, name in {
    "power_cap": "SwPowerCap",
    "hardware_slowdown": "HwSlowdown",
    "sync_boost": "SyncBoost",
    "software_thermal": "SwThermalSlowdown",
    "hardware_thermal": "HwThermalSlowdown",
    "power_brake": "HwPowerBrakeSlowdown",
}.items():
    bit = getattr(nv, f"nvmlClocksEventReason{name}")
    series[f"throttled reason={reason}"] = int(get("CurrentClocksEventReasons") & bit != 0)
print(json.dumps({f"gpu_{name}": value for name, value in series.items()}))
