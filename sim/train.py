"""One rank of a data-parallel training job on the simulated NCCL and driver. As under torchrun,
RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT are read from the environment."""

import argparse
import hashlib
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL, Structure, byref, c_size_t, c_ubyte, c_uint64, c_void_p
from pathlib import Path

LAYERS = 12
BATCH_BYTES = 38 << 20
MODEL_BYTES = 24 << 30
GRADIENT_BUCKETS = (6_553_600, 6_553_600, 2_359_296)
NCCL_FLOAT32, NCCL_SUM = 7, 0
CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_ECC_UNCORRECTABLE = 2, 214
LARGE_BATCH_BYTES = 16 << 30
READ_SECONDS, SLOW_READ_SECONDS = 0.008, 0.15
FETCH_RANGE = b"enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
OPTIMIZER_RANGE = b"Optimizer.step#AdamW.step"


class UniqueId(Structure):
    _fields_ = [("internal", c_ubyte * 128)]


def check(result: int) -> None:
    if result:
        raise RuntimeError(f"a call failed with {result}")


class Gpu:
    def __init__(self, library: str, ordinal: int) -> None:
        self.cuda = CDLL(library)
        if not hasattr(self.cuda, "simBlockLikeTheDriver"):
            sys.exit(f"{library} is not the simulated driver")
        self.cuda.simBlockLikeTheDriver()
        context, self.module = c_void_p(), c_void_p()
        check(self.cuda.cuInit(0))
        check(self.cuda.cuDevicePrimaryCtxRetain(byref(context), ordinal))
        check(self.cuda.cuCtxSetCurrent(context))
        check(self.cuda.cuModuleLoadData(byref(self.module), b""))
        self.memory = self.allocate(MODEL_BYTES)
        self.gemm = self.kernel(b"_ZN3sim4gemmILi128EEEvPKfS2_Pf")
        self.elementwise = self.kernel(b"_ZN3sim11elementwiseIfEEvPT_")

    def allocate(self, size: int) -> c_uint64:
        address = c_uint64()
        check(self.cuda.cuMemAlloc_v2(byref(address), c_size_t(size)))
        return address

    def kernel(self, name: bytes) -> c_void_p:
        function = c_void_p()
        check(self.cuda.cuModuleGetFunction(byref(function), self.module, name))
        return function

    def launch(self, kernel: c_void_p, blocks: int) -> None:
        check(self.cuda.cuLaunchKernel(kernel, blocks, 1, 1, 256, 1, 1, 0, None, None, None))

    def upload(self, size: int) -> None:
        check(self.cuda.cuMemcpyHtoDAsync_v2(self.memory, b"", c_size_t(size), None))

    def synchronize(self) -> None:
        check(self.cuda.cuStreamSynchronize(None))


class ProcessGroup:
    def __init__(self, library: Path, rank: int, size: int) -> None:
        self.nccl, self.comm = CDLL(str(library.absolute())), c_void_p()
        if not hasattr(self.nccl, "simCommInitRank"):
            sys.exit(f"{library} is not the simulated NCCL")
        # A real job gets the id from rank 0. Here all ranks derive it from where they would meet.
        address = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
        unique_id = UniqueId.from_buffer_copy(hashlib.shake_128(address.encode()).digest(128))
        check(self.nccl.ncclCommInitRankConfig(byref(self.comm), size, unique_id, rank, None))

    def all_reduce(self, buffer: c_uint64, elements: int) -> None:
        operands = (buffer, buffer, c_size_t(elements), NCCL_FLOAT32, NCCL_SUM)
        check(self.nccl.ncclAllReduce(*operands, self.comm, None))

    def destroy(self) -> None:
        check(self.nccl.ncclCommDestroy(self.comm))


class Ranges:
    """Marks ranges as PyTorch does, if there is a simulated libtorch to mark them in."""

    def __init__(self, library: "str | None") -> None:
        self.torch = CDLL(library) if library else None

    @contextmanager
    def mark(self, name: bytes) -> Iterator[None]:
        handle = c_void_p()
        if self.torch:
            self.torch.simRangeBegin(byref(handle), name)
        yield
        if self.torch:
            self.torch.simRangeEnd(handle)


def next_batch(gpu: Gpu, read_seconds: float) -> None:
    time.sleep(read_seconds)
    gpu.upload(BATCH_BYTES)


def forward(gpu: Gpu) -> None:
    for _ in range(LAYERS):
        gpu.launch(gpu.gemm, 22_000)
        gpu.launch(gpu.elementwise, 2_000)


def backward(gpu: Gpu, group: ProcessGroup) -> None:
    for elements in GRADIENT_BUCKETS:
        for _ in range(LAYERS // len(GRADIENT_BUCKETS)):
            gpu.launch(gpu.gemm, 48_000)
        group.all_reduce(gpu.memory, elements)


def train_step(gpu: Gpu, group: ProcessGroup) -> None:
    forward(gpu)
    backward(gpu, group)
    gpu.launch(gpu.elementwise, 20_000)
    gpu.synchronize()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libnccl", type=Path)
    parser.add_argument("--libcuda", help="default: beside LIBNCCL, or else the loader's choice")
    parser.add_argument("--steps", type=int, help="default: no end")
    parser.add_argument("--start-seconds", type=float, default=1, help="time to set up")
    parser.add_argument("--stall-rank", type=int, help="this rank stalls in next_batch")
    parser.add_argument("--stall-step", type=int, default=20, help="after this many whole steps")
    parser.add_argument("--stall-seconds", type=float, default=1e6)
    parser.add_argument("--libtorch", help="mark steps and fetches in this simulated library")
    troubles = ["slow-loader", "large-batch", "ecc-error"]
    parser.add_argument("--trouble", choices=troubles, help="this begins at SIGUSR1")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    beside = options.libnccl.absolute().with_name("libcuda.so.1")
    libcuda = options.libcuda or (str(beside) if beside.exists() else beside.name)
    gpu = Gpu(libcuda, int(os.environ.get("LOCAL_RANK", rank)))
    ranges, is_signalled = Ranges(options.libtorch), threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: is_signalled.set())
    # A real job takes seconds to get from loading NCCL to using it, and an agent attaches then.
    CDLL(str(options.libnccl.absolute()))
    time.sleep(options.start_seconds)
    group = ProcessGroup(options.libnccl, rank, size)
    for step in itertools.islice(itertools.count(), options.steps):
        stalls = (rank, step) == (options.stall_rank, options.stall_step)
        trouble = options.trouble if is_signalled.is_set() else None
        read_seconds = SLOW_READ_SECONDS if trouble == "slow-loader" else READ_SECONDS
        with ranges.mark(FETCH_RANGE):
            next_batch(gpu, options.stall_seconds if stalls else read_seconds)
        if trouble == "large-batch":
            # The simulated driver knows nothing of other processes, so it is told to refuse.
            gpu.cuda.simFailNextCall(CUDA_ERROR_OUT_OF_MEMORY)
            gpu.allocate(LARGE_BATCH_BYTES)
        elif trouble == "ecc-error":
            gpu.cuda.simFailEveryLaterCall(CUDA_ERROR_ECC_UNCORRECTABLE)
        train_step(gpu, group)
        with ranges.mark(OPTIMIZER_RANGE):
            pass
    group.destroy()


if __name__ == "__main__":
    main()
