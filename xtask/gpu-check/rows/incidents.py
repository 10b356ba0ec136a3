"""What `warpwatch incidents` remembers of jobs that have failed and gone."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import Any

from harness.agent import DEFAULTS
from harness.evidence import Evidence
from harness.host import WORKER_EXIT_SECONDS, Host
from harness.row import Result, Row, check
from harness.worker import Start

from .failures import CUDA_ERROR_ILLEGAL_ADDRESS, XID_SECONDS

MIB = 1 << 20
NEIGHBOUR_BYTES = 1024 * MIB
# PyTorch rounds a large allocation up to this.
ROUNDING_BYTES = 2 * MIB
# Libraries allocate a little beside PyTorch.
OTHER_BYTES = 256 * MIB
LISTED_WITHIN_SECONDS = 15


def save_incidents_once_listed(host: Host, pid: int) -> None:
    limit = time.monotonic() + LISTED_WITHIN_SECONDS
    is_listed = False
    while not is_listed and time.monotonic() < limit:
        time.sleep(0.5)
        answer = host.agent.command("incidents", "--json")
        is_listed = any(one["pid"] == pid for one in json.loads(answer)["incidents"])
        host.evidence.save("incidents.json", answer)


def incidents_of_kind(evidence: Evidence, kind: str) -> list[Any]:
    return [one for one in evidence.json("incidents.json")["incidents"] if one["kind"] == kind]


def measure_neighbour(host: Host) -> None:
    victim, neighbour = host.worker(), host.worker()
    victim.call("steps.prepare", "torch_jobs.eager", host.device)
    held = neighbour.call("torch_memory.hold", NEIGHBOUR_BYTES, host.device)
    asked = victim.call("torch_memory.ask_for_too_much", host.device)["bytes"]
    neighbour.call("torch_memory.hold", 0, host.device)
    job = {"victim": victim.pid, "asked": asked, "neighbour": neighbour.pid, "held": held}
    host.evidence.save_json("job.json", job)
    save_incidents_once_listed(host, victim.pid)


def judge_neighbour(evidence: Evidence) -> Iterator[Result]:
    job, incidents = evidence.json("job.json"), incidents_of_kind(evidence, "out_of_memory")
    sizes = [(one["pid"], one["requested_bytes"] or 0) for one in incidents]
    is_right = [(pid, 0 <= size - job["asked"] <= ROUNDING_BYTES) for pid, size in sizes]
    detail = f"process {job['victim']} asked for {job['asked']} bytes; listed are {sizes}"
    yield check("incident: size asked for", is_right == [(job["victim"], True)], detail)

    neighbours = [neighbour for one in incidents for neighbour in one["neighbours"]]
    ours = [one["allocated_bytes"] or 0 for one in neighbours if one["pid"] == job["neighbour"]]
    is_right_size = len(ours) == 1 and 0 <= ours[0] - job["held"] <= OTHER_BYTES
    detail = f"it held {job['held']} bytes, and had freed them since; listed are {ours}"
    yield check("incident: what the neighbour held", is_right_size, detail)


def measure_fatal_error(host: Host) -> None:
    worker = host.worker(Start.FRESH)
    worker.call("cuda_driver.serve_after_illegal_access", 1, 0)
    worker.stop(WORKER_EXIT_SECONDS)
    host.evidence.save_json("job.json", {"victim": worker.pid})
    time.sleep(XID_SECONDS)
    save_incidents_once_listed(host, worker.pid)


def judge_fatal_error(evidence: Evidence) -> Iterator[Result]:
    pid = evidence.json("job.json")["victim"]
    errors = incidents_of_kind(evidence, "fatal_error")
    found = [(one["pid"], one["error"]["code"], one["count"]) for one in errors]
    is_right = found == [(pid, CUDA_ERROR_ILLEGAL_ADDRESS, 1)]
    yield check("incident: one fatal error", is_right, f"pids, codes and counts: {found}")
    faults = [one["summary"] for one in incidents_of_kind(evidence, "gpu_fault")]
    yield check("incident: no fault of the GPU", not faults, f"faults: {faults}")


ROWS = [
    Row(
        "incident: neighbour",
        "a failed allocation is kept with its size, and with what a neighbour held only then",
        measure_neighbour,
        judge_neighbour,
        agent=DEFAULTS,
    ),
    Row(
        "incident: fatal error",
        "a job that exits after a bad write leaves one incident, and its Xid leaves none",
        measure_fatal_error,
        judge_fatal_error,
        packages=(),
        agent=DEFAULTS,
    ),
]
