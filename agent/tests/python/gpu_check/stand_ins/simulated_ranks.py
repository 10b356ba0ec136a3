"""The functions of workers/torch_ranks.py, on the simulated NCCL and driver."""

import ctypes
import importlib
import os
import time
import zlib
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from simulated_workers import STREAM

SECOND_STREAM, EVENT = c_void_p(0x800), c_void_p(0x900)
UINT8, INT64, FLOAT32, FLOAT64, BFLOAT16 = 1, 4, 7, 8, 9
AVERAGE = 4

communicator = c_void_p()


@cache
def nccl():
    return ctypes.CDLL(os.environ["TEST_SIMULATED_NCCL"])


def load_nccl_in_the_fork_server():
    """PyTorch's import maps NCCL there, which may be before the agent starts."""
    if "SIM_NCCL_DIR" in os.environ and b"forkserver" in Path("/proc/self/cmdline").read_bytes():
        nccl()


def driver():
    return importlib.import_module("workers.cuda_driver")


def issue(function, *arguments, stream=STREAM):
    assert nccl()[function](*arguments, communicator, stream) == 0


def average(stream=STREAM):
    issue("ncclAllReduce", None, None, c_size_t(1000), FLOAT32, AVERAGE, stream=stream)


def count_gpus():
    return Path(os.environ["SIM_GPU_DIR"], "state").read_text().count("gpu uuid=")


def set_variables(variables):
    os.environ.update(variables)


def join(_device, ordinal, rank, size, store, steps):
    if "REFUSE_TO_JOIN" in os.environ or (size > count_gpus() and "NCCL_HOSTID" not in os.environ):
        raise RuntimeError("Duplicate GPU detected")
    calls, own_hash = driver(), c_uint64()
    calls.succeed("simBlockLikeTheDriver")
    calls.succeed("cuInit", 0)
    calls.succeed("cuCtxSetCurrent", calls.get("cuDevicePrimaryCtxRetain", ordinal))
    unique_id = c_uint64(zlib.crc32(store.encode()))
    assert nccl().simCommInitRank(byref(communicator), size, unique_id, rank, byref(own_hash)) == 0
    line = f"NCCL INFO rank {rank} nranks {size} commId {own_hash.value:#x} - Init COMPLETE\n"
    Path(os.environ["NCCL_DEBUG_FILE"]).write_text(line)
    reduce_and_wait(steps)
    return [2, 32, 3]


def communicate():
    average()
    average(SECOND_STREAM)
    issue("ncclAllGather", None, None, c_size_t(301), BFLOAT16)
    issue("ncclBcast", None, c_size_t(57), INT64, 0)
    issue("ncclReduce", None, None, c_size_t(23), FLOAT64, 0, 0)
    nccl().ncclGroupStart()
    issue("ncclSend", None, c_size_t(4099), UINT8, 0)
    issue("ncclRecv", None, c_size_t(4099), UINT8, 0)
    nccl().ncclGroupEnd()
    reduce_and_wait(0)
    return [
        *[("ncclAllReduce", 1000, 4000)] * 2,
        ("ncclAllGather", 301, 602),
        ("ncclBroadcast", 57, 456),
        ("ncclReduce", 23, 184),
        ("ncclSend", 4099, 4099),
        ("ncclRecv", 4099, 4099),
    ]


def capture_and_replay():
    succeed = driver().succeed
    succeed("cuStreamBeginCapture_v2", STREAM, 1)
    average()
    succeed("cuEventRecord", EVENT, STREAM)
    succeed("cuStreamWaitEvent", SECOND_STREAM, EVENT, 0)
    average(SECOND_STREAM)
    succeed("cuEventRecord", EVENT, SECOND_STREAM)
    succeed("cuStreamWaitEvent", STREAM, EVENT, 0)
    succeed("cuStreamEndCapture", STREAM, byref(c_void_p()))
    succeed("cuGraphLaunch", c_void_p(0xE00), STREAM)
    reduce_and_wait(0)


def reduce_and_wait(times):
    for _ in range(times):
        average()
    driver().succeed("cuCtxSynchronize")


def next_batch(seconds):
    time.sleep(seconds)


def step(stall_seconds, collectives):
    began_ns = time.monotonic_ns()
    next_batch(stall_seconds)
    reduce_and_wait(collectives)
    return {"began_ns": began_ns, "ended_ns": time.monotonic_ns()}
