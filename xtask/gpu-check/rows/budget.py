"""A launch-bound job under --overhead-budget: how good its estimates are, and what it loses."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from harness.evidence import Evidence
from harness.host import Host
from harness.row import Result, Row, check, info

from .jobs import LAUNCH_BOUND

# A trap takes several times this share of a tiny kernel's launch.
OVERHEAD_BUDGET = "1%"
SAMPLED_SECONDS, PAUSED_SECONDS = 22, 4
LEAST_COMPARED_SECONDS = 10
LOOK_INTERVAL_SECONDS = 0.2
TOLERANCE = 0.1


def measure(host: Host) -> None:
    worker, looks = LAUNCH_BOUND.start(host), []
    worker.begin("steps.record_pace", SAMPLED_SECONDS)
    while not worker.is_done():
        page = host.agent.page()
        look = {
            counter: page.total(f"gpu_process_{counter}_total", pid=worker.pid)
            for counter in ("kernel_launches", "sampled_seconds")
        }
        looks.append(look | {"time": time.monotonic()})
        time.sleep(LOOK_INTERVAL_SECONDS)
    host.evidence.save_json("looks.json", looks)
    host.evidence.save_json("sampled.json", worker.result())
    host.agent.command("pause")
    host.evidence.save_json("paused.json", worker.call("steps.record_pace", PAUSED_SECONDS))
    host.agent.command("resume")


def steps_between(pace: dict[str, Any], start: float, end: float) -> int:
    marks = pace["marks"]
    first, last = (marks[bisect_left(marks, [at], hi=len(marks) - 1)][1] for at in (start, end))
    return int(last - first)


def judge(evidence: Evidence) -> Iterator[Result]:
    """Estimates are added at the end of each period, so whole periods are compared."""
    looks, sampled = evidence.json("looks.json"), evidence.json("sampled.json")
    rises = [
        look
        for before, look in zip(looks, looks[1:])
        if look["sampled_seconds"] > before["sampled_seconds"]
    ]
    seconds = rises[-1]["time"] - rises[0]["time"] if rises else 0
    is_sampled = seconds >= LEAST_COMPARED_SECONDS
    detail = f"{len(rises)} estimates over {seconds:.1f} s" if rises else "it was not sampled"
    yield check("budget: sampled", is_sampled, f"{detail} under {OVERHEAD_BUDGET}")
    if not is_sampled:
        return

    # Each of this job's steps is one launch.
    own = steps_between(sampled, rises[0]["time"], rises[-1]["time"])
    ours = rises[-1]["kernel_launches"] - rises[0]["kernel_launches"]
    detail = f"ours {ours:.0f}, its own {own}: {ours / own - 1:+.1%}"
    yield check("budget: estimated launches", abs(ours / own - 1) <= TOLERANCE, detail)

    # These are means, since a median would leave out the windows in which the job has probes.
    paused = evidence.json("paused.json")
    (began, _), *_, (ended, steps) = paused["marks"]
    base = (ended - began) / steps
    detail = f"{seconds / own / base - 1:+.1%} of {base * 1e6:.1f} us a step"
    yield info("budget: slowdown", f"{detail}, for a budget of {OVERHEAD_BUDGET}")
    detail = (
        f"{sampled['longest_step_seconds'] * 1e3:.2f} ms while links came and went, "
        f"{paused['longest_step_seconds'] * 1e3:.2f} ms with the agent paused"
    )
    yield info("budget: longest step", detail)


BUDGET = Row(
    "budget",
    f"{LAUNCH_BOUND.what} under a budget of {OVERHEAD_BUDGET}: estimates, slowdown and stalls",
    measure,
    judge,
    agent=("--overhead-budget", OVERHEAD_BUDGET),
    # With classic links, a pause takes half a minute.
    time_limit_seconds=120,
)
