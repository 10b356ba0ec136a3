"""A failure that a job recovers from, and one after which its context is of no more use."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator

from harness.evidence import Evidence
from harness.host import Host
from harness.row import Result, Row, check, info
from harness.worker import Start

from .waits import own_row

CUDA_ERROR_ILLEGAL_ADDRESS = 700
REQUESTS, SECONDS_BETWEEN_REQUESTS = 8, 0.5
# The driver reports a fault a moment after the call that met it has returned.
XID_SECONDS = 1


def measure_out_of_memory(host: Host) -> None:
    worker = host.worker()
    worker.call("steps.prepare", "torch_jobs.eager", host.device)
    refusal = worker.call("torch_memory.ask_for_too_much", host.device)
    host.evidence.save_json("refusal.json", refusal)
    worker.call("steps.repeat", 10)


def judge_out_of_memory(evidence: Evidence) -> Iterator[Result]:
    page, pid, size = evidence.page(), evidence.pid, evidence.json("refusal.json")["bytes"]
    failures = page.total("gpu_process_allocation_failures_total", pid=pid, kind="device")
    errors = page.total("gpu_process_api_errors_total", pid=pid, error="CUDA_ERROR_OUT_OF_MEMORY")
    detail = f"{failures:.0f} failed allocations, {errors:.0f} with CUDA_ERROR_OUT_OF_MEMORY"
    # Other allocations fail too, when a library tests for a feature.
    yield check("out of memory: seen", failures >= errors > 0, detail)
    held = page.total("gpu_process_allocated_bytes", pid=pid, kind="device")
    yield check(
        "out of memory: not held", 0 < held < size, f"{held:.0f} bytes, of {size} asked for"
    )
    state, host = (
        own_row(evidence.json("overview.json"), pid)["state"],
        evidence.json("health.json"),
    )
    is_fair = state == "running" and host["verdict"] != "failing"
    yield check("out of memory: recovered", is_fair, f"it is {state}, on a {host['verdict']} host")


def measure_illegal_access(host: Host) -> None:
    host.save_page("before.prom")
    worker = host.worker(Start.FRESH)
    worker.begin("cuda_driver.serve_after_illegal_access", REQUESTS, SECONDS_BETWEEN_REQUESTS)
    host.watch(until=worker.is_done)
    host.evidence.save_json("calls.json", worker.result())
    time.sleep(XID_SECONDS)
    host.save_output("kernel-log.txt", "dmesg", "--raw")


def judge_illegal_access(evidence: Evidence) -> Iterator[Result]:
    calls, page, pid = evidence.json("calls.json"), evidence.page(), evidence.pid
    results = [result for _, result in calls]
    # The first request is valid, and the launch of the second returns before its kernel has run.
    is_lasting = not any(results[:4]) and set(results[5:]) == {CUDA_ERROR_ILLEGAL_ADDRESS}
    yield check("illegal access: it lasts", is_lasting, f"the calls returned {results[:12]}, ...")

    own = Counter(api for api, result in calls if result)
    ours = page.counts_by("api", "gpu_process_api_errors_total", pid=pid)
    # Launches have no results under --results off, which older agents chose on older kernels.
    if page.select("warpwatch_probes_info", results="off"):
        del own["cuLaunchKernel"]
    yield check("illegal access: errors", ours == own, f"ours {dict(ours)}, its own {dict(own)}")

    state = own_row(evidence.json("overview.json"), pid)["state"]
    yield check("illegal access: failing", state == "failing", f"it is {state}")
    health, up = evidence.json("health.json"), page.total("gpu_up")
    is_fair = up == evidence.page("before.prom").total("gpu_up") and health["verdict"] != "failing"
    detail = f"{up:.0f} GPUs are up, on a {health['verdict']} host: {health['reasons']}"
    yield check("illegal access: the GPU is not blamed", is_fair, detail)
    before = evidence.page("before.prom").counts_by("xid", "gpu_xid_errors_total")
    yield info(
        "illegal access: Xids", str(dict(page.counts_by("xid", "gpu_xid_errors_total") - before))
    )


ROWS = [
    Row(
        "out of memory",
        "an allocation that fails is seen, and a job that goes on afterwards is running",
        measure_out_of_memory,
        judge_out_of_memory,
    ),
    Row(
        "illegal access",
        "a kernel's bad write, the errors of every call after it, and its Xid",
        measure_illegal_access,
        judge_illegal_access,
        packages=(),
    ),
]
