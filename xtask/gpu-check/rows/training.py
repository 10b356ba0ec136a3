"""Steps, step time and data wait, against a training loop's own clock."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from harness.evidence import Evidence
from harness.host import Host
from harness.row import Gpu, Result, Row, check

STEPS = 50
TOLERANCE = 0.05
# The loop's clock also sees the Python around each fetch.
SLACK_SECONDS = STEPS * 0.0005


def measure(optimizers: int, has_loader: bool, host: Host) -> None:
    worker = host.worker()
    job = worker.call("torch_training.train", STEPS, optimizers, has_loader, host.device)
    host.evidence.save_json("job.json", job)


def is_close(ours: float, theirs: float) -> bool:
    return ours > 0 and abs(ours - theirs) <= TOLERANCE * theirs + SLACK_SECONDS


def judge(name: str, has_loader: bool, evidence: Evidence) -> Iterator[Result]:
    page, job = evidence.page(), evidence.json("job.json")
    series = page.select("gpu_process_steps_total", pid=evidence.pid)
    found = [(labels["uuid"], steps) for labels, steps in series]
    is_right = [(uuid.startswith(("GPU-", "MIG-")), steps) for uuid, steps in found] == [
        (True, STEPS)
    ]
    yield check(f"{name}: count", is_right, f"{found} for {STEPS} steps")

    total = "gpu_workload_step_duration_seconds_sum"
    seconds = page.total(total) - evidence.page("start.prom").total(total)
    detail = f"{seconds:.3f} s, and {job['seconds']:.3f} s by the job's clock"
    yield check(f"{name}: time", is_close(seconds, job["seconds"]), detail)
    if has_loader:
        waited = page.total("gpu_process_data_wait_seconds_total", pid=evidence.pid)
        detail = f"{waited:.3f} s, and {job['data_wait']:.3f} s by the job's clock"
        yield check(f"{name}: data wait", is_close(waited, job["data_wait"]), detail)
        shown = [pid for pid in job["workers"] if f'pid="{pid}"' in page.text]
        detail = f"of the workers {job['workers']}, these have series: {shown}"
        yield check(f"{name}: the loader is no GPU user", bool(series) and not shown, detail)


ROWS = [
    Row(
        name,
        f"steps, step time and data wait against the job's own clock, with {what}",
        partial(measure, optimizers, has_loader),
        partial(judge, name, has_loader),
        gpu=Gpu.NEEDED_OR_REHEARSED,
    )
    for name, what, optimizers, has_loader in (
        ("steps: loader", "a DataLoader that forks", 1, True),
        ("steps: two optimizers", "a gradient scaler and no loader", 2, False),
    )
]
