"""The ways in which a PyTorch job waits for a kernel that runs for a long time."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

import torch

# A stream's queue is reported to hold about a thousand launches.
MORE_THAN_THE_QUEUE = 8000
# A job that hangs has been launching until then, and the probes treat such a thread differently.
LAUNCHES_BEFORE = 2000
TRIAL_CYCLES = 400_000_000

values: Any
loss: Any
cycles_per_second: float


def prepare(device: str) -> None:
    """Runs every kernel once, since loading a kernel waits for all that is running."""
    global values, cycles_per_second
    values = torch.ones(8, device=device)
    values.add_(1).cpu()
    for _ in range(2):
        began = time.perf_counter()
        torch.cuda._sleep(TRIAL_CYCLES)
        torch.cuda.synchronize()
        cycles_per_second = TRIAL_CYCLES / (time.perf_counter() - began)


def prepare_backward() -> int:
    """The loss's gradient has to be copied to the host. Returns the thread that does that."""
    global loss
    loss, tids = torch.ones(8, requires_grad=True).to(values.device).sum(), []
    hook = loss.register_hook(lambda _: tids.append(threading.get_native_id()))
    backward(0)
    hook.remove()
    return tids[0]


def backward(_seconds: float) -> dict[str, Any]:
    loss.backward(retain_graph=True)
    return {}


def synchronize_stream(_seconds: float) -> dict[str, Any]:
    torch.cuda.current_stream().synchronize()
    return {}


def synchronize(_seconds: float) -> dict[str, Any]:
    torch.cuda.synchronize()
    return {}


def fill_queue(_seconds: float) -> dict[str, Any]:
    times = []
    for _ in range(MORE_THAN_THE_QUEUE):
        began = time.perf_counter()
        values.add_(1)
        times.append(time.perf_counter() - began)
    return {"launches_queued": times.index(max(times)), "longest_launch_seconds": max(times)}


def copy_to_pageable(_seconds: float) -> dict[str, Any]:
    values.cpu()
    return {}


def poll(_seconds: float) -> dict[str, Any]:
    event, queries = torch.cuda.Event(), 1
    event.record()
    while not event.query():
        queries += 1
        time.sleep(0.001)
    return {"queries": queries}


def sleep(seconds: float) -> dict[str, Any]:
    time.sleep(seconds)
    return {}


WAYS: dict[str, Callable[[float], dict[str, Any]]] = {
    way.__name__: way
    for way in (
        backward,
        synchronize_stream,
        synchronize,
        fill_queue,
        copy_to_pageable,
        poll,
        sleep,
    )
}


def wait_behind_long_kernel(way: str, seconds: float) -> dict[str, Any]:
    for _ in range(LAUNCHES_BEFORE):
        values.add_(1)
    torch.cuda._sleep(int(seconds * cycles_per_second))
    began_ns = time.monotonic_ns()
    seen = WAYS[way](seconds)
    ended_ns = time.monotonic_ns()
    # The job then goes on, as one does whose collective was only slow.
    values.add_(1).cpu()
    return {"began_ns": began_ns, "ended_ns": ended_ns, "seen": seen}
