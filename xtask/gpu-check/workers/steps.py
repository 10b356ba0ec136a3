"""Prepares one job, and runs and times its steps."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

WARM_UP_STEPS = 3
BATCHES = 5
BATCH_SECONDS = 0.1
MARK_INTERVAL_SECONDS = 0.02


@dataclass
class Job:
    step: Callable[[], object]
    # Waits until the device has done all the steps so far.
    synchronize: Callable[[], object]


job: Job


def prepare(name: str, device: str) -> None:
    """`name` is a function of this package that makes a Job, such as `torch_jobs.eager`."""
    global job
    module, function = name.split(".")
    job = getattr(importlib.import_module(f"workers.{module}"), function)(device)
    repeat(WARM_UP_STEPS)


def repeat(steps: int) -> float:
    """Returns the seconds that they took."""
    began = time.perf_counter()
    for _ in range(steps):
        job.step()
    job.synchronize()
    return time.perf_counter() - began


def run_for(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        job.step()
    job.synchronize()


def record_pace(seconds: float) -> dict[str, Any]:
    """Each mark is a time, on the clock that all processes share, with the steps until then."""
    began = last = time.monotonic()
    marks, steps, longest = [(began, 0)], 0, 0.0
    while last < began + seconds:
        job.step()
        now = time.monotonic()
        steps, longest, last = steps + 1, max(longest, now - last), now
        if now >= marks[-1][0] + MARK_INTERVAL_SECONDS:
            marks.append((now, steps))
    job.synchronize()
    return {"marks": marks, "longest_step_seconds": longest}


def steps_in_a_batch() -> int:
    steps = 1
    while (seconds := repeat(steps)) < BATCH_SECONDS / 4:
        steps *= 2
    return max(1, round(steps * BATCH_SECONDS / seconds))


def time_batches(steps: int) -> list[float]:
    """The seconds of one step, in each of several batches."""
    return [repeat(steps) / steps for _ in range(BATCHES)]
