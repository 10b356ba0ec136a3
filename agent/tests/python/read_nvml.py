"""Reads whichever NVML the loader finds through nvidia-ml-py, and prints what it says."""

import json

import pynvml as nv

nv.nvmlInit()
gpu = nv.nvmlDeviceGetHandleByIndex(0)
memory = nv.nvmlDeviceGetMemoryInfo(gpu, version=nv.nvmlMemory_v2)
report = {
    "driver": nv.nvmlSystemGetDriverVersion(),
    "count": nv.nvmlDeviceGetCount(),
    "uuid": nv.nvmlDeviceGetUUID(gpu),
    "name": nv.nvmlDeviceGetName(gpu),
    "minor": nv.nvmlDeviceGetMinorNumber(gpu),
    "bus": nv.nvmlDeviceGetPciInfo(gpu).busId,
    "temperature": nv.nvmlDeviceGetTemperature(gpu, nv.NVML_TEMPERATURE_GPU),
    "utilization": nv.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "milliwatts": nv.nvmlDeviceGetPowerUsage(gpu),
    "memory": [memory.used, memory.total],
    "processes": [[p.pid, p.usedGpuMemory] for p in nv.nvmlDeviceGetComputeRunningProcesses(gpu)],
    "samples": [[s.pid, s.smUtil] for s in nv.nvmlDeviceGetProcessUtilization(gpu, 0)],
}
print(json.dumps(report))
