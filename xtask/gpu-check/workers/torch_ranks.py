"""One rank of a PyTorch job on NCCL. On the CPU, Gloo takes NCCL's place."""

from __future__ import annotations

import os
import time
from typing import Any

import torch
import torch.distributed as distributed

REPLAYS = 3
# With one rank, NCCL runs a kernel only for an average and for an exchange with itself.
AVERAGE = distributed.ReduceOp.AVG

gradients: Any


def count_gpus() -> int:
    return int(torch.cuda.device_count())


def synchronize() -> None:
    (torch.cuda if gradients.is_cuda else torch.cpu).synchronize()


def join(device: str, ordinal: int, rank: int, size: int, store: str, steps: int) -> list[int]:
    """Joins the group and takes some steps of one all-reduce each. Returns NCCL's version."""
    global gradients
    os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    kind, backend = ("cpu", "gloo") if device == "cpu" else ("cuda", "nccl")
    getattr(torch, kind).set_device(ordinal)
    gradients, shared = torch.ones(1000, device=kind), distributed.FileStore(store, size)
    distributed.init_process_group(backend, store=shared, rank=rank, world_size=size)
    reduce_and_wait(steps)
    return list(torch.cuda.nccl.version())


def set_variables(variables: dict[str, str]) -> None:
    os.environ.update(variables)


def communicate() -> list[tuple[str, int, int]]:
    """For a group of one. Returns each NCCL call that PyTorch makes, with its count and bytes."""
    # Each has another size and type, so that an argument taken from the wrong place shows.
    halves, longs, doubles, octets = (
        torch.ones(count, dtype=kind, device=gradients.device)
        for count, kind in [
            (301, torch.bfloat16),
            (57, torch.int64),
            (23, torch.float64),
            (4099, torch.uint8),
        ]
    )
    distributed.all_reduce(gradients, AVERAGE)
    distributed.all_reduce(gradients, AVERAGE, async_op=True).wait()
    distributed.all_gather_into_tensor(torch.empty_like(halves), halves)
    distributed.broadcast(longs, 0)
    distributed.reduce(doubles, 0)
    # Given its parts' sizes, PyTorch makes this of a send and a receive on every version of NCCL.
    distributed.all_to_all_single(torch.empty_like(octets), octets, [len(octets)], [len(octets)])
    synchronize()
    return [
        (function, tensor.numel(), tensor.numel() * tensor.element_size())
        for function, tensor in [
            ("ncclAllReduce", gradients),
            ("ncclAllReduce", gradients),
            ("ncclAllGather", halves),
            ("ncclBroadcast", longs),
            ("ncclReduce", doubles),
            ("ncclSend", octets),
            ("ncclRecv", octets),
        ]
    ]


def capture_and_replay() -> None:
    graph = torch.cuda.CUDAGraph()
    # In the default mode, a query by PyTorch's watchdog thread could spoil the capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        distributed.all_reduce(gradients, AVERAGE)
        # This one goes to a second stream, which joins the capture by waiting for an event.
        distributed.all_reduce(gradients, AVERAGE, async_op=True).wait()
    for _ in range(REPLAYS):
        graph.replay()
    synchronize()


def reduce_and_wait(times: int) -> None:
    for _ in range(times):
        distributed.all_reduce(gradients, AVERAGE)
    synchronize()


def next_batch(seconds: float) -> None:
    time.sleep(seconds)


def step(stall_seconds: float, collectives: int) -> dict[str, Any]:
    began_ns = time.monotonic_ns()
    next_batch(stall_seconds)
    reduce_and_wait(collectives)
    return {"began_ns": began_ns, "ended_ns": time.monotonic_ns()}
