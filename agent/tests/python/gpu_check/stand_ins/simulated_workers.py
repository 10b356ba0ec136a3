"""Every function that the check's rows call in a framework's worker, on the simulated driver. Each
job notes what it did, as the PyTorch profiler would."""

import ctypes
import importlib
import os
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_uint64, c_void_p

REPLACED = (
    *("torch_jobs", "transformer", "jax_job", "cupy_job"),
    *("torch_profiler", "torch_waits", "torch_memory"),
)
GEMM = (
    b"_ZN3sim4gemmILi128EEEvPKfS2_Pf",
    "void sim::gemm<128>(float const*, float const*, float*)",
)
SCALE = (b"scale_in_place", "scale_in_place")
STREAM = c_void_p(0x700)

# A job that launches for many seconds would otherwise fill the memory.
events = deque(maxlen=100_000)
held = []
autograd = ThreadPoolExecutor(1)


class Device:
    def __init__(self, kernel=GEMM):
        self.calls = importlib.import_module("workers.cuda_driver")
        self.cuda, self.name = self.calls.driver(), kernel[1]
        self.calls.load_kernel()
        module = self.calls.get("cuModuleLoadData", b"")
        self.function = self.calls.get("cuModuleGetFunction", module, kernel[0])
        self.buffer = self.calls.get("cuMemAlloc_v2", c_size_t(4096))

    def note(self, category, name, correlation=0, **args):
        events.append({"cat": category, "name": name, "args": {"correlation": correlation, **args}})

    def launch(self, blocks=1):
        self.cuda.cuLaunchKernel(self.function, blocks, 1, 1, 1, 1, 1, 0, STREAM, None, None)
        self.note("kernel", self.name)

    def copy_in(self):
        self.cuda.cuMemcpyHtoDAsync_v2(self.buffer, None, c_size_t(64), STREAM)
        self.note("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", bytes=64)

    def memset(self):
        self.cuda.cuMemsetD8Async(self.buffer, 0, c_size_t(64), STREAM)
        self.note("gpu_memset", "Memset (Device)")

    def delay_next_call(self, seconds):
        self.cuda.simDelayNextCall(c_uint64(int(seconds * 1e9)))

    def job(self, step):
        return importlib.import_module("workers.steps").Job(step, self.cuda.cuCtxSynchronize)


def training(_device):
    device = Device()
    # Libraries test for features with calls that fail.
    device.cuda.simFailNextCall(801)
    device.cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(1))
    return device.job(
        lambda: [device.copy_in(), device.memset(), [device.launch() for _ in range(100)]]
    )


eager = cublas = cudnn = nccl = triton = compiled = training


def graph(_device):
    device = Device()
    device.calls.succeed("cuStreamBeginCapture_v2", STREAM, 0)
    for _ in range(10):
        device.launch()
    device.calls.succeed("cuStreamEndCapture", STREAM, byref(c_void_p()))

    def replay():
        device.cuda.cuGraphLaunch(c_void_p(0xE00), STREAM)
        correlation = len(events) + 1
        device.note("cuda_runtime", "cudaGraphLaunch", correlation)
        for name in [device.name] * 10 + ["memcpy32_post"]:
            device.note("kernel", name, correlation)

    return device.job(replay)


generation = graph


def gpu_bound(_device):
    device = Device()
    return device.job(lambda: [device.launch(blocks=1_000_000), device.cuda.cuCtxSynchronize()])


def loader_bound(_device):
    device = Device()
    return device.job(lambda: [time.sleep(0.02), device.copy_in(), device.launch()])


def launch_bound(_device):
    device = Device()
    return device.job(device.launch)


def raw_kernel(_device):
    nvrtc, program = ctypes.CDLL(os.environ["TEST_NVRTC"]), c_void_p()
    time.sleep(3)
    nvrtc.nvrtcCreateProgram(byref(program), b"__global__ void k() {}", b"k.cu", 0, None, None)
    # For its cache NVRTC would ask the driver for private tables, which the simulator lacks.
    assert nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--no-cache")) == 0
    device = Device(SCALE)
    return device.job(device.launch)


def start(_device):
    events.clear()


def stop():
    return list(events)


def window(count):
    importlib.import_module("workers.steps").repeat(count)


def report_steps(count, package_folder):
    sys.path.insert(0, package_folder)
    warpwatch = importlib.import_module("warpwatch")
    for _ in range(count):
        warpwatch.record_kernel("gemm", 1000, source="profiler")
    warpwatch.flush(60)
    return {"table": "", "count": count, "seconds": count * 1e-6}


def prepare(_device):
    held.append(Device())
    held[0].calls.succeed("simStartDriverThread")


def prepare_backward():
    return autograd.submit(threading.get_native_id).result()


def synchronize_stream(device):
    device.cuda.cuStreamSynchronize(STREAM)


def copy_gradient(device, seconds):
    device.delay_next_call(seconds)
    device.cuda.cuMemcpyDtoHAsync_v2(None, None, c_size_t(8), STREAM)


def wait_behind_long_kernel(way, seconds):
    device = held[0]
    # The simulated GPU is busy for 100 ns a block.
    device.launch(blocks=int(seconds * 1e7))
    # Only these two ways depend on whether the thread is hot.
    for _ in range(2000 if way in ("fill_queue", "copy_to_pageable") else 2):
        device.launch()
    began_ns = time.monotonic_ns()
    if way == "synchronize":
        device.cuda.cuCtxSynchronize()
    elif way == "synchronize_stream":
        synchronize_stream(device)
    elif way == "backward":
        autograd.submit(copy_gradient, device, seconds).result()
    elif way == "sleep":
        time.sleep(seconds)
    else:
        device.delay_next_call(seconds)
        {
            "fill_queue": device.launch,
            "copy_to_pageable": lambda: device.cuda.cuMemcpyDtoHAsync_v2(
                None, None, c_size_t(8), STREAM
            ),
            "poll": lambda: device.cuda.cuEventQuery(None),
        }[way]()
    ended_ns = time.monotonic_ns()
    device.launch()
    return {"began_ns": began_ns, "ended_ns": ended_ns, "seen": {"calls": 1}}


def hold(size, _device):
    if not held:
        held.append(Device())
    calls = held[0].calls
    if held[1:]:
        calls.succeed("cuMemFree_v2", held.pop())
    if size:
        held.append(calls.get("cuMemAlloc_v2", c_size_t(size)))
    return size


def ask_for_too_much(_device):
    size = 81 << 30
    cuda = importlib.import_module("workers.cuda_driver").driver()
    assert cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(size)) == 2
    return {"bytes": size, "message": "out of memory"}


def fault_on_unmapped_address():
    """The simulated driver runs no kernel, so this makes the bad write have its effect."""
    calls = importlib.import_module("workers.cuda_driver")
    real_launch = calls.launch

    def launch(function, address):
        result = real_launch(function, address)
        if address == calls.UNMAPPED_ADDRESS:
            calls.driver().simFailEveryLaterCall(700)
        return result

    calls.launch = launch


def sleep_in_host_functions():
    """The simulated driver runs no host function, so the next call takes as long as its sleep."""
    calls = importlib.import_module("workers.cuda_driver")
    real_succeed = calls.succeed

    def succeed(symbol, *arguments):
        if symbol == "cuLaunchHostFunc":
            _stream, _sleep, seconds = arguments
            real_succeed("simDelayNextCall", c_uint64(seconds.value * 10**9))
        else:
            real_succeed(symbol, *arguments)

    calls.succeed = succeed


def take_time_to_initialise():
    """The simulated cuInit returns at once, unless INIT_SECONDS makes the first one slow."""
    calls = importlib.import_module("workers.cuda_driver")
    real_succeed, delays = calls.succeed, [float(os.environ.get("INIT_SECONDS", 0))]

    def succeed(symbol, *arguments):
        if symbol == "cuInit" and delays:
            real_succeed("simDelayNextCall", c_uint64(int(delays.pop() * 1e9)))
        real_succeed(symbol, *arguments)

    calls.succeed = succeed
