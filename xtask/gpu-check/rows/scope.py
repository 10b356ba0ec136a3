"""Beside an excluded job, a new one needs links of its own before the driver lets it launch."""

from __future__ import annotations

from collections.abc import Iterator

from harness.agent import DEVICE_INTERVAL_SECONDS
from harness.evidence import Evidence
from harness.host import Host
from harness.row import Result, Row, check, info
from harness.worker import Start

from .devices import MIB, nvidia_smi
from .jobs import LAUNCH_BOUND
from .waits import own_row

EXCLUDED_NAME = "check-excluded"
LAUNCHES = 1000
LOOKS, SECONDS_BETWEEN_LOOKS = 40, 0.5
MEMORY_SLACK_MEBIBYTES = 16


def measure(host: Host) -> None:
    excluded = host.worker()
    excluded.call("links.rename", EXCLUDED_NAME)
    excluded.call("steps.prepare", LAUNCH_BOUND.maker, host.device)
    # While the links for all processes are still there, a new job would need none of its own.
    for _ in range(LOOKS):
        excluded.call("steps.run_for", SECONDS_BETWEEN_LOOKS)
        if not (before := excluded.call("links.breakpoints")):
            break
    excluded.begin("steps.run_for", 2 * DEVICE_INTERVAL_SECONDS)
    new = host.worker(Start.FRESH)
    host.evidence.save_json("start-up.json", new.call("links.launch_at_once", LAUNCHES))
    excluded.result()
    after, in_new = excluded.call("links.breakpoints"), new.call("links.breakpoints")
    host.evidence.save_json("breakpoints.json", {"excluded": [before, after], "new": in_new})
    host.evidence.save_json("nvidia-smi.json", nvidia_smi("compute-apps=pid,used_memory"))


def judge_new_job(evidence: Evidence) -> Iterator[Result]:
    page, seen = evidence.page(), evidence.json("start-up.json")
    pid = evidence.json("row.json")["pids"][1]
    ours, own = page.total("gpu_process_kernel_launches_total", pid=pid), seen["launches"]
    yield check("scope: every launch", ours == own > 0, f"ours {ours:.0f}, its own {own}")
    losses = page.select("warpwatch_events_lost_total", reason="process_not_linked")
    late = [int(count) for _, count in losses]
    yield check("scope: linked in time", late == [0], f"process_not_linked is {late}")
    if (linked := seen["linked_seconds"]) is not None:
        context, launch = seen["context_seconds"] - linked, seen["launch_seconds"] - linked
        detail = (
            f"linked {linked * 1e3:.0f} ms after loading libcuda, with {context * 1e3:+.0f} ms "
            f"to its context and {launch * 1e3:+.0f} ms to its first launch"
        )
        yield info("scope: margin", detail)


def judge_excluded_job(evidence: Evidence) -> Iterator[Result]:
    page, pid, found = evidence.page(), evidence.pid, evidence.json("breakpoints.json")
    # The new job's breakpoint shows that one can be seen in this way.
    is_spared = not any(found["excluded"]) and found["new"] > 0
    detail = f"{found['excluded']} before and after the new job, which has {found['new']}"
    yield check("scope: no breakpoints", is_spared, detail)

    state = own_row(evidence.json("overview.json"), pid)["state"]
    mark = page.total("gpu_process_excluded", pid=pid)
    counters = [
        name
        for name in ("gpu_process_calls_total", "gpu_process_kernel_launches_total")
        if page.select(name, pid=pid)
    ]
    detail = f"it is {state}, gpu_process_excluded is {mark:.0f}, and its counters are {counters}"
    yield check("scope: excluded", state == "excluded" and mark == 1 and not counters, detail)

    ours = [size / MIB for _, size in page.select("gpu_process_memory_used_bytes", pid=pid)]
    theirs = [float(size) for one, size in evidence.json("nvidia-smi.json") if one == str(pid)]
    agree = len(ours) == len(theirs) > 0 and abs(sum(ours) - sum(theirs)) <= MEMORY_SLACK_MEBIBYTES
    detail = f"ours {[round(size) for size in ours]} MiB, nvidia-smi {theirs}"
    yield check("scope: NVML's memory", agree, detail)


def judge(evidence: Evidence) -> Iterator[Result]:
    yield from judge_new_job(evidence)
    yield from judge_excluded_job(evidence)


SCOPE = Row(
    "scope",
    "an excluded job takes no trap, and a new job beside it is counted from its first launch",
    measure,
    judge,
    agent=(
        *("--exclude", f"comm={EXCLUDED_NAME}"),
        *("--device-interval", f"{DEVICE_INTERVAL_SECONDS}s"),
    ),
)
