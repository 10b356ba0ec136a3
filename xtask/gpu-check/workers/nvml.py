"""Calls NVML itself, and keeps every return code. A test holds these layouts to nvml.h."""

from __future__ import annotations

import ctypes
import json
import os
import struct
import time
from ctypes import byref, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any

NOT_EXPORTED = "not exported"
# Larger than any output, so that a struct which has grown since cannot overrun it.
BUFFER_BYTES = 1 << 16
RECORD_INTERVAL_SECONDS = 0.5
# Well past the last field of driver 595, and past the GPM metrics that are not for one link.
FIELD_IDS, GPM_METRIC_IDS = range(1, 400), range(1, 62)
ALL_LINKS = 0xFFFFFFFF
MOST_ENTRIES = 1024
XID_EVENTS = 8

# nvmlFieldValue_t: id, scope, time, latency, type, code, value.
FIELD = struct.Struct("<IIqqII8s")
# The value's format for each nvmlValueType_t.
FIELD_VALUES = ("<d", "<I", "<Q", "<Q", "<q", "<i", "<H")
# nvmlProcessInfo_t: pid, memory, GPU instance, compute instance.
PROCESS = struct.Struct("<I4xQII")
# nvmlProcessUtilizationSample_t: pid, time, and the use of SMs, memory, encoder and decoder.
SAMPLE = struct.Struct("<I4xQIIII")
# nvmlGpmMetricsGet_t: version, count and two samples, and then each metric's id, code and value.
GPM_REQUEST, GPM_METRIC = struct.Struct("<IIQQ"), struct.Struct("<IId24x")


class Output:
    """An output argument, with the format of what is read from it."""

    def __init__(self, layout: str, version: int = 0) -> None:
        self.layout = struct.Struct("<" + layout)
        # A versioned struct begins with its size and its version in one word.
        self.first_word = self.layout.size | version << 24 if version else 0


U32, U64, TEXT = Output("I"), Output("Q"), Output("96s")
TEXT_SIZE = 96
MEMORY = Output("I4xQQQQ", version=2)
# Each call that takes a device, without its prefix, with its other arguments.
DEVICE_CALLS: list[tuple[Any, ...]] = [
    ("UUID", TEXT, TEXT_SIZE),
    ("Name", TEXT, TEXT_SIZE),
    ("MinorNumber", U32),
    ("PciInfo_v3", Output("16sIIIII32s")),
    *(("Temperature", 0, U32), ("TemperatureV", Output("IIi", version=1))),
    *(("TemperatureThreshold", threshold, U32) for threshold in range(8)),
    *(("FanSpeed", U32), ("PowerUsage", U32), ("EnforcedPowerLimit", U32)),
    ("TotalEnergyConsumption", U64),
    *((call, clock, U32) for call in ("ClockInfo", "MaxClockInfo") for clock in range(4)),
    *(("CurrentClocksEventReasons", U64), ("CurrentClocksThrottleReasons", U64)),
    ("UtilizationRates", Output("II")),
    *(("EncoderUtilization", U32, U32), ("DecoderUtilization", U32, U32)),
    *(("MemoryInfo", Output("QQQ")), ("MemoryInfo_v2", MEMORY)),
    *(("TotalEccErrors", kind, counter, U64) for kind in (0, 1) for counter in (0, 1)),
    ("RemappedRows", U32, U32, U32, U32),
    *(
        (f"{limit}PcieLink{what}", U32)
        for limit in ("Curr", "Max")
        for what in ("Generation", "Width")
    ),
    *(("PcieThroughput", 0, U32), ("PcieThroughput", 1, U32), ("PcieReplayCounter", U32)),
    *(("NvLinkState", link, U32) for link in range(18)),
    *(("MigMode", U32, U32), ("MaxMigDeviceCount", U32), ("MigDeviceHandleByIndex", 0, U64)),
    *(("GpuInstanceId", U32), ("ComputeInstanceId", U32)),
    ("GridLicensableFeatures_v4", Output("II")),
]
PROCESS_LISTS = [
    f"{kind}RunningProcesses_v{version}"
    for kind in ("Compute", "Graphics", "MPSCompute")
    for version in (3, 2)
]


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ.get("WARPWATCH_NVML") or "libnvidia-ml.so.1")


def call(function: str, *arguments: Any) -> dict[str, Any]:
    """Returns its `code`, its `seconds`, and if it succeeded the `values` of its outputs."""
    if not hasattr(library(), function):
        return {"code": NOT_EXPORTED}
    passed, outputs = [], []
    for argument in arguments:
        if isinstance(argument, Output):
            buffer = ctypes.create_string_buffer(
                struct.pack("<I", argument.first_word), BUFFER_BYTES
            )
            outputs.append((argument.layout, buffer))
        passed.append(buffer if isinstance(argument, Output) else argument)
    began = time.perf_counter()
    answer = {"code": library()[function](*passed)}
    answer["seconds"] = round(time.perf_counter() - began, 6)
    if answer["code"] == 0:
        values = [value for layout, buffer in outputs for value in layout.unpack_from(buffer)]
        answer["values"] = [plain(value) for value in values]
    return answer


def plain(value: Any) -> Any:
    return value.split(b"\0")[0].decode(errors="replace") if isinstance(value, bytes) else value


def entries(function: str, device: c_void_p, after_us: int | None = None) -> dict[str, Any]:
    """A list of processes, or with `after_us` their samples of utilization since then."""
    count, buffer = c_uint(MOST_ENTRIES), ctypes.create_string_buffer(BUFFER_BYTES)
    if after_us is None:
        layout, answer = PROCESS, call(function, device, byref(count), buffer)
    else:
        layout, answer = SAMPLE, call(function, device, buffer, byref(count), c_uint64(after_us))
    if answer["code"] == 0:
        answer["values"] = list(layout.iter_unpack(buffer.raw[: count.value * layout.size]))
    return answer


def field(device: c_void_p, number: int, scope: int) -> dict[str, Any]:
    buffer = ctypes.create_string_buffer(FIELD.pack(number, scope, 0, 0, 0, 0, b""))
    answer = call("nvmlDeviceGetFieldValues", device, 1, buffer)
    *_, kind, code, value = FIELD.unpack_from(buffer)
    answer["code"] = answer["code"] or code
    answer["values"] = [] if answer["code"] else struct.unpack_from(FIELD_VALUES[kind], value)
    return answer


def gpm(device: c_void_p) -> dict[str, Any]:
    support = ctypes.create_string_buffer(struct.pack("<II", 1, 0))
    answers = {"nvmlGpmQueryDeviceSupport": call("nvmlGpmQueryDeviceSupport", device, support)}
    answers["nvmlGpmQueryDeviceSupport"]["values"] = struct.unpack_from("<4xI", support)
    samples = [c_void_p(), c_void_p()]
    for number, sample in enumerate(samples):
        answers[f"nvmlGpmSampleAlloc {number}"] = call("nvmlGpmSampleAlloc", byref(sample))
        answers[f"nvmlGpmSampleGet {number}"] = call("nvmlGpmSampleGet", device, sample)
        time.sleep(0.2)
    if all(answer["code"] == 0 for answer in answers.values()):
        head = GPM_REQUEST.pack(1, len(GPM_METRIC_IDS), *(sample.value for sample in samples))
        metrics = b"".join(GPM_METRIC.pack(number, 0, 0) for number in GPM_METRIC_IDS)
        request = ctypes.create_string_buffer(head + metrics, BUFFER_BYTES)
        answers["nvmlGpmMetricsGet"] = call("nvmlGpmMetricsGet", request)
        answered = request.raw[len(head) : len(head) + len(metrics)]
        if answers["nvmlGpmMetricsGet"]["code"] == 0:
            for number, code, value in GPM_METRIC.iter_unpack(answered):
                answers[f"gpm {number}"] = {"code": code, "values": [] if code else [value]}
    return answers


def start() -> tuple[dict[str, Any], list[c_void_p]]:
    """Returns the answers so far, and each GPU's handle."""
    try:
        answers, devices = {"nvmlInit_v2": call("nvmlInit_v2")}, []
    except OSError as error:
        return {"nvmlInit_v2": {"code": str(error)}}, []
    if answers["nvmlInit_v2"]["code"] == 0:
        answers["nvmlSystemGetDriverVersion"] = call("nvmlSystemGetDriverVersion", TEXT, TEXT_SIZE)
        answers["nvmlDeviceGetCount_v2"] = count = call("nvmlDeviceGetCount_v2", U32)
        for index in range(count.get("values", [0])[0]):
            handle = call("nvmlDeviceGetHandleByIndex_v2", index, U64)
            answers[f"nvmlDeviceGetHandleByIndex_v2 {index}"] = handle
            devices += [c_void_p(value) for value in handle.get("values", [])]
    return answers, devices


def survey(path: str) -> None:
    """Writes each answer at once, so that the file shows how far a call that hangs let it get."""
    with open(path, "w", buffering=1) as file:

        def write(gpu: int | None, answers: dict[str, Any]) -> None:
            for name, answer in answers.items():
                print(json.dumps({"gpu": gpu, "call": name, **answer}), file=file)

        answers, devices = start()
        write(None, answers)
        for gpu, device in enumerate(devices):
            for name, *arguments in DEVICE_CALLS:
                numbers = [str(one) for one in arguments if not isinstance(one, Output)]
                answer = call(f"nvmlDeviceGet{name}", device, *arguments)
                write(gpu, {" ".join([f"nvmlDeviceGet{name}", *numbers]): answer})
            for name in (f"nvmlDeviceGet{name}" for name in PROCESS_LISTS):
                write(gpu, {name: entries(name, device)})
            utilization = "nvmlDeviceGetProcessUtilization"
            write(gpu, {utilization: entries(utilization, device, 0)})
            events = c_void_p()
            write(gpu, {"nvmlEventSetCreate": call("nvmlEventSetCreate", byref(events))})
            registered = call("nvmlDeviceRegisterEvents", device, c_uint64(XID_EVENTS), events)
            write(gpu, {"nvmlDeviceRegisterEvents": registered})
            write(gpu, gpm(device))
            for number in FIELD_IDS:
                write(gpu, {f"field {number}": field(device, number, 0)})
                write(gpu, {f"field {number} of all links": field(device, number, ALL_LINKS)})


def record(path: str) -> None:
    """For ever, the readings that tell what a job does to a GPU, timed as the event log is."""
    devices, after_us = start()[1], time.time_ns() // 1000
    with open(path, "a", buffering=1) as file:
        while devices:
            now_us = time.time_ns() // 1000
            for device in devices:
                readings = {
                    "time_ns": time.monotonic_ns(),
                    "uuid": call("nvmlDeviceGetUUID", device, TEXT, TEXT_SIZE),
                    "utilization": call("nvmlDeviceGetUtilizationRates", device, Output("II")),
                    "memory": call("nvmlDeviceGetMemoryInfo_v2", device, MEMORY),
                    "milliwatts": call("nvmlDeviceGetPowerUsage", device, U32),
                    "millijoules": call("nvmlDeviceGetTotalEnergyConsumption", device, U64),
                    "processes": entries("nvmlDeviceGetComputeRunningProcesses_v3", device),
                    "samples": entries("nvmlDeviceGetProcessUtilization", device, after_us),
                }
                print(json.dumps(readings), file=file)
            after_us = now_us
            time.sleep(RECORD_INTERVAL_SECONDS)
