"""The checks of kernel names, the memory books, waits and ioctls."""

from __future__ import annotations

import time
from collections.abc import Iterator

from harness import MIB, Row, Run

WAIT_SECONDS = 4


def names(run: Run) -> Iterator[Row]:
    with run.agent("names", "--max-kernels", "1024") as agent, run.worker("names") as worker:
        for work in ("eager", "cublas", "cudnn", "training"):
            worker.ask("prepare", work)
        page = agent.scrape()
    run.save("names.prom", page.text)
    launches = page.total("gpu_kernel_launches_total")
    named = launches - page.total("gpu_kernel_launches_total", kernel="unknown")
    detail = f"{named:.0f} of {launches:.0f} launches on this host have a name"
    yield Row("names", launches > 0 and named >= 0.99 * launches, detail)


def memory(allocator: str, run: Run) -> Iterator[Row]:
    """Libraries allocate a little beside PyTorch, so changes are compared and not totals."""
    name = f"memory-{allocator.split(':')[0]}"
    with run.agent(name) as agent, run.worker(name, PYTORCH_CUDA_ALLOC_CONF=allocator) as worker:
        readings = []
        for mebibytes in (1, 1500, 0):
            reserved = worker.ask("hold", mebibytes * MIB)
            page = agent.scrape()
            run.save(f"{name}.{mebibytes}.prom", page.text)
            live = page.total("gpu_process_allocated_bytes", pid=worker.process.pid, kind="device")
            readings.append((live, reserved))
    agree = readings[1][0] > 0 and len({live - reserved for live, reserved in readings}) == 1
    pairs = ", ".join(f"{live / MIB:.0f}/{reserved / MIB:.0f}" for live, reserved in readings)
    yield Row(f"memory: {allocator}", agree, f"live/reserved MiB: {pairs}")


def wait(run: Run) -> Iterator[Row]:
    with run.agent("wait") as agent, run.worker("wait") as worker:
        worker.ask("begin_long_wait", WAIT_SECONDS)
        before = agent.scrape()
        time.sleep(WAIT_SECONDS / 4)
        during = agent.scrape()
        waited = worker.ask("end_long_wait")
        after = agent.scrape()
    run.save("wait.during.prom", during.text)
    run.save("wait.after.prom", after.text)
    pid = worker.process.pid
    blocked, left = (page.total("gpu_process_blocked_seconds", pid=pid) for page in (during, after))
    shown = WAIT_SECONDS / 4 <= blocked <= waited and left == 0
    yield Row("wait: blocked", shown, f"{blocked:.2f} s during the wait, {left:.2f} s after it")
    ours = after.total("gpu_process_sync_seconds_total", pid=pid)
    ours -= before.total("gpu_process_sync_seconds_total", pid=pid)
    yield Row("wait: time", abs(ours - waited) < 0.1, f"ours {ours:.2f} s, its own {waited:.2f} s")


def ioctls(run: Run) -> Iterator[Row]:
    with run.agent("ioctls") as agent, run.worker("ioctls") as worker:
        worker.ask("prepare", "launch_bound")
        started = agent.scrape()
        worker.ask("repeat", 20_000)
        looped = agent.scrape()
    run.save("ioctls.prom", looped.text)
    pid = worker.process.pid
    calls = started.total("gpu_process_ioctls_total", pid=pid)
    failed = started.total("gpu_process_ioctl_errors_total", pid=pid)
    unnamed = started.total("gpu_workload_ioctls_total", command="other")
    methods = [labels.get("ioctls") for labels, _ in started.select("warpwatch_probes_info")]
    detail = f"{calls:.0f} by {methods}, {failed:.0f} failed, {unnamed:.0f} without a name"
    # If most seem to fail, a status is being read from the wrong place.
    yield Row("ioctls: start-up", failed < calls / 2, detail)
    more = looped.total("gpu_process_ioctls_total", pid=pid) - calls
    yield Row("ioctls: launch loop", None, f"{more:.0f} in 20,000 launches")
