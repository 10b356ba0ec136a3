"""NCCL under PyTorch, with one rank: the agent's communicator against the job's and NCCL's own."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.evidence import Evidence
from harness.host import Host
from harness.row import Gpu, Result, Row, check, info
from harness.worker import Worker

# Some older versions log another hash of the unique id than the one that they keep.
LOGS_ITS_HASH = [2, 28]
DIRECTIONS = {"ncclSend": "send", "ncclRecv": "receive"}

Totals = dict[str, tuple[int, int]]


def new_store(host: Host) -> str:
    return str(Path(tempfile.mkdtemp(dir=host.scratch), "store"))


def start_rank(host: Host, rank: int) -> Worker:
    """NCCL logs each call with its arguments, which tells a fault of the agent from a surprise in
    PyTorch."""
    log = Path(tempfile.mkdtemp(dir=host.scratch), f"nccl-{rank}.log")
    host.followed[log] = 0
    return host.worker(
        NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,ENV,COLL", NCCL_DEBUG_FILE=str(log)
    )


def measure(host: Host) -> None:
    worker = start_rank(host, 0)

    def save(stage: str) -> None:
        host.save_page(f"{stage}.prom")
        host.evidence.save(f"{stage}.json", host.agent.get("/api/v1/ranks"))

    version = worker.call("torch_ranks.join", host.device, 0, 0, 1, new_store(host), 0)
    calls = worker.call("torch_ranks.communicate")
    host.evidence.save_json("job.json", {"version": version, "calls": calls})
    save("eager")
    if host.device != "cpu":
        worker.call("torch_ranks.capture_and_replay")
    save("captured")
    worker.call("torch_ranks.communicate")


def communicators(report: Any, pid: int) -> list[Any]:
    own = [process for process in report["processes"] if process["pid"] == pid]
    return [communicator for process in own for communicator in process["communicators"]]


def own_totals(calls: list[Any]) -> Totals:
    """The calls and bytes of each kind."""
    totals = dict.fromkeys(("collective", *DIRECTIONS.values()), (0, 0))
    for function, _, size in calls:
        kind = DIRECTIONS.get(function, "collective")
        totals[kind] = (totals[kind][0] + 1, totals[kind][1] + size)
    return totals


def our_totals(evidence: Evidence, page: str) -> Totals:
    def total(name: str, **labels: str) -> int:
        return int(evidence.page(page).total(f"gpu_process_{name}_total", pid=pid, **labels))

    pid = evidence.pid
    return {"collective": (total("collectives"), total("collective_bytes"))} | {
        way: (
            total("point_to_point_calls", direction=way),
            total("point_to_point_bytes", direction=way),
        )
        for way in DIRECTIONS.values()
    }


def judge_identity(evidence: Evidence) -> Iterator[Result]:
    page, version = evidence.page("eager.prom"), evidence.json("job.json")["version"]
    series = [labels for labels, _ in page.select("gpu_process_rank_info", pid=evidence.pid)]
    ids = [labels["communicator"] for labels in series]
    ranks = [
        f"rank {labels['rank']} of {size:.0f}"
        for labels in series
        for _, size in page.select("gpu_communicator_ranks", communicator=labels["communicator"])
    ]
    detail = f"{ranks} in NCCL {'.'.join(map(str, version))}"
    yield check("ranks: identity", ranks == ["rank 0 of 1"], detail)

    log = evidence.files.get("nccl-0.log", b"").decode(errors="replace")
    logged = sorted({f"{int(digits, 16):016x}" for digits in re.findall(r"commId (0x\w+)", log)})
    detail = f"ours {ids}, NCCL's log {logged}"
    if logged and (ids == logged or version >= LOGS_ITS_HASH):
        yield check("ranks: hash", ids == logged, detail)
    else:
        yield info("ranks: hash", f"this NCCL may not log it: {detail}")


def judge(evidence: Evidence) -> Iterator[Result]:
    yield from judge_identity(evidence)
    calls = evidence.json("job.json")["calls"]
    eager, own = our_totals(evidence, "eager.prom"), own_totals(calls)
    for kind in own:
        detail = f"calls and bytes: ours {eager[kind]}, its own {own[kind]}"
        yield check(f"ranks: {kind}s", eager[kind] == own[kind], detail)
    recent = [
        [call["function"], call["count"]]
        for one in communicators(evidence.json("eager.json"), evidence.pid)
        for call in one["recent_collectives"] + one["recent_point_to_point"]
    ]
    made = [call[:2] for call in calls]
    yield check("ranks: last calls", recent == made, f"ours {recent}, its own {made}")

    captured = our_totals(evidence, "captured.prom")
    found = communicators(evidence.json("captured.json"), evidence.pid)
    marks = [one["is_in_graph"] for one in found]
    detail = f"{eager['collective']} before and {captured['collective']} after; in a graph: {marks}"
    is_left_out = captured == eager and any(eager["collective"]) and marks == [True]
    yield check("ranks: a graph is not counted", is_left_out, detail)
    after, own = our_totals(evidence, "metrics.prom"), own_totals(2 * calls)
    yield check("ranks: counted after a graph", after == own, f"ours {after}, its own {own}")


RANKS = Row(
    "ranks: one",
    "NCCL under PyTorch: the communicator's identity, its calls and bytes, and a graph's capture",
    measure,
    judge,
    Gpu.NEEDED_OR_REHEARSED,
)
