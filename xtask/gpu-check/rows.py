"""The checks. Each yields rows of the table, and saves what it compared."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import device_rows
import driver_rows
import profile_rows
from harness import Page, Row, Run

CALL_THE_DRIVER = """
import ctypes, sys
driver = ctypes.CDLL("libcuda.so.1")
sys.stdin.read()
for _ in range(100):
    driver.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, None, None)
"""


def kernel(run: Run) -> Iterator[Row]:
    yield Row("kernel", None, f"{platform.release()} on {platform.machine()}")
    yield Row("kernel: BTF", os.path.exists("/sys/kernel/btf/vmlinux"), "/sys/kernel/btf/vmlinux")
    for source in ("uprobe", "kprobe"):
        present = os.path.exists(f"/sys/bus/event_source/devices/{source}")
        yield Row(f"kernel: {source}s", None, "yes" if present else "no")
    with run.agent("kernel") as agent:
        time.sleep(1)
        health = agent.get("/api/v1/health")
        run.save("health.json", health)
        for found in json.loads(health)["sources"]:
            is_needless = found["reason"] in ("libraries_named", "no_devices", "no_kubelet")
            works = found["state"] == "healthy" or is_needless
            yield Row(f"source: {found['source']}", works, f"{found['state']}: {found['detail']}")

        pipe = subprocess.PIPE
        command = [sys.executable, "-c", CALL_THE_DRIVER]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as caller:
            # Time for discovery, if the library is not where the agent looks for the host's.
            time.sleep(2)
            caller.communicate(timeout=run.seconds_left())
        seen = agent.scrape().total("gpu_process_kernel_launches_total", pid=caller.pid)
        yield Row("libcuda calls", seen == 100, f"{seen:.0f} of 100 seen")


def profiler_counts(events: list[dict[str, Any]]) -> dict[str, int]:
    """What a PyTorch trace holds, with the work inside graphs set apart."""

    def of(*categories: str) -> list[dict[str, Any]]:
        return [event for event in events if event.get("cat") in categories]

    calls = of("cuda_runtime", "cuda_driver")
    graphs = {call["args"]["correlation"] for call in calls if "GraphLaunch" in call["name"]}
    kernels, copies = (
        [event for event in of(category) if event["args"].get("correlation") not in graphs]
        for category in ("kernel", "gpu_memcpy")
    )
    return {
        "kernel_launches": len(kernels),
        "graph_launches": len(graphs),
        "memcpy": len(copies),
        "memcpy_bytes": sum(copy["args"]["bytes"] for copy in copies),
    }


def counts(work: str, run: Run) -> Iterator[Row]:
    events, trace = run.output / f"{work}.events.jsonl", run.output / f"{work}.trace.json"
    with run.agent(work, "--event-log", str(events)) as agent, run.worker(work) as worker:
        worker.ask("prepare", work)
        worker.ask("start_profiler")
        before = agent.scrape()
        worker.ask("repeat", 20)
        after = agent.scrape()
        worker.ask("stop_profiler", str(trace))
    run.save(f"{work}.before.prom", before.text)
    run.save(f"{work}.after.prom", after.text)

    def made(page: Page, name: str) -> int:
        return int(page.total(f"gpu_process_{name}_total", pid=worker.process.pid))

    theirs = profiler_counts(json.loads(trace.read_text())["traceEvents"])
    ours = {name: made(after, name) - made(before, name) for name in theirs}
    pairs = ", ".join(f"{name} {ours[name]}/{count}" for name, count in theirs.items())
    yield Row(f"counts: {work}", ours == theirs and any(ours.values()), f"ours/profiler: {pairs}")


def slowdown(run: Run) -> Iterator[Row]:
    loops = {"launch_bound": 20_000, "training": 100}
    seconds: dict[str, dict[str, list[float]]] = {work: {} for work in loops}
    with run.worker("slowdown") as worker:

        def measure(mode: str) -> None:
            for work, steps in loops.items():
                worker.ask("prepare", work)
                times = [worker.ask("repeat", steps) / steps for _ in range(3)]
                seconds[work].setdefault(mode, []).extend(times)
            run.save("slowdown.json", json.dumps(seconds))

        measure("untraced")
        for mode in ("adaptive", "all"):
            with run.agent("slowdown", "--results", mode) as agent:
                measure(mode)
                launches = "gpu_process_kernel_launches_total"
                if not agent.scrape().total(launches, pid=worker.process.pid):
                    raise RuntimeError("the agent saw no launches, so nothing was measured")
        measure("untraced")
    for work, modes in seconds.items():
        base = min(modes["untraced"])
        added = (f"{mode} {min(modes[mode]) / base - 1:+.1%}" for mode in ("adaptive", "all"))
        yield Row(f"slowdown: {work}", None, f"{base * 1e6:.1f} us a step; {', '.join(added)}")


CHECKS: list[tuple[str, Callable[[Run], Iterator[Row]]]] = [
    ("kernel", kernel),
    *((work, partial(counts, work)) for work in ("eager", "cublas", "cudnn", "triton", "graph")),
    ("names", driver_rows.names),
    ("memory", partial(driver_rows.memory, "backend:native")),
    ("expandable memory", partial(driver_rows.memory, "expandable_segments:True")),
    ("wait", driver_rows.wait),
    ("ioctls", driver_rows.ioctls),
    ("records", profile_rows.records),
    ("verdict", profile_rows.verdict),
    ("devices", device_rows.devices),
    ("pause", device_rows.pause),
    ("slowdown", slowdown),
]
