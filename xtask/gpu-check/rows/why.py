"""`warpwatch why` on a job behind a long kernel, and on two ranks of which one stalls."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from typing import Any

from harness.agent import DEFAULTS, SETTLE_SECONDS
from harness.evidence import Evidence
from harness.host import Host
from harness.row import Gpu, Result, Row, check, info
from harness.worker import Worker

from . import looks, ranks
from .waits import KERNEL_SECONDS, KNOWN_WITHIN_SECONDS, TOO_EARLY_SECONDS

SECONDS_BETWEEN_LOOKS = 0.7
JOIN_LIMIT_SECONDS = 25
STEPS_BEFORE, COLLECTIVES_AHEAD = 5, 3


def look_afterwards(host: Host, worker: Worker) -> None:
    time.sleep(SETTLE_SECONDS)
    host.evidence.save_json("afterwards.json", looks.take(host, "why", worker))


def measure_stuck(host: Host) -> None:
    worker = host.worker()
    worker.call("torch_waits.prepare", host.device)
    waiting = ("torch_waits.wait_behind_long_kernel", "synchronize_stream", KERNEL_SECONDS)
    worker.begin("whereabouts.follow", *waiting)
    looks.take_until_done(host, "why", worker, SECONDS_BETWEEN_LOOKS)
    look_afterwards(host, worker)


def join(host: Host, workers: list[Worker], shares_a_gpu: bool) -> None:
    store, limit = ranks.new_store(host), time.monotonic() + JOIN_LIMIT_SECONDS
    for rank, worker in enumerate(workers):
        if shares_a_gpu:
            # NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
            apart = {"NCCL_HOSTID": f"gpu-check-{rank}", "NCCL_NET": "Socket"}
            worker.call("torch_ranks.set_variables", apart)
        ordinal = 0 if shares_a_gpu else rank
        worker.begin("torch_ranks.join", host.device, ordinal, rank, 2, store, STEPS_BEFORE)
    for worker in workers:
        if not worker.connection.poll(max(0, limit - time.monotonic())):
            raise RuntimeError(f"the ranks had not met after {JOIN_LIMIT_SECONDS} s")
        worker.result()


def measure_two_ranks(host: Host) -> None:
    waiting, stalled = workers = [ranks.start_rank(host, rank) for rank in range(2)]
    shares_a_gpu = waiting.call("torch_ranks.count_gpus") == 1
    host.evidence.save_json("shares-a-gpu.json", shares_a_gpu)
    try:
        join(host, workers, shares_a_gpu)
    except RuntimeError as error:
        if not shares_a_gpu:
            raise
        host.evidence.save("refusal.txt", str(error))
        return
    stalled.begin("whereabouts.follow", "torch_ranks.step", KERNEL_SECONDS, COLLECTIVES_AHEAD)
    waiting.begin("torch_ranks.step", 0, COLLECTIVES_AHEAD)
    looks.take_until_done(host, "why", stalled, SECONDS_BETWEEN_LOOKS)
    waiting.result()
    look_afterwards(host, stalled)


def judge_hang(name: str, verdict: str, function: str, evidence: Evidence) -> Iterator[Result]:
    began_ns = evidence.json("wait.json")["began_ns"]
    timed = [((look["ended_ns"] - began_ns) / 1e9, look) for look in in_hang(evidence)]
    runs = itertools.groupby(timed, lambda one: one[1]["answer"]["verdict"])
    changes = [(said, next(run)[0]) for said, run in runs]
    detail = ", ".join(f"{said} from {seconds:.1f} s" for said, seconds in changes)
    # It has to come in time and to last, with no other accusation before it.
    last, since = changes[-1]
    is_timely = last == verdict and TOO_EARLY_SECONDS <= since <= KNOWN_WITHIN_SECONDS
    is_fair = all(said in ("running", "cannot_tell") for said, _ in changes[:-1])
    yield check(f"{name}: verdict", is_timely and is_fair, detail)

    look = timed[-1][1]
    frames = [one for one in looks.own_frames(evidence, look) if one["function"] == function]
    own, summary = [looks.place(frame) for frame in frames], look["answer"]["summary"]
    is_there = any(f"in {place}" in summary for place in own)
    yield check(f"{name}: function and line", is_there, f"{summary} Its own: {own}")
    after = evidence.json("afterwards.json")
    detail = f"{after['verdict']}: {after['summary']}"
    yield check(f"{name}: afterwards", after["verdict"] == "running", detail)
    longest = max(look["ended_ns"] - look["began_ns"] for _, look in timed) / 1e9
    yield info(f"{name}: time", f"at most {longest:.2f} s in {len(timed)} looks")


def in_hang(evidence: Evidence) -> list[Any]:
    """In the last moments of a wait, the job has begun to move again."""
    return looks.during_wait(evidence, "why", margin_seconds=0.3)


def judge_stuck(evidence: Evidence) -> Iterator[Result]:
    return judge_hang(STUCK.name, "stuck", "synchronize_stream", evidence)


def judge_two_ranks(evidence: Evidence) -> Iterator[Result]:
    name = TWO_RANKS.name
    if "refusal.txt" in evidence.files:
        yield info(name, f"needs two GPUs, as one was not enough: {evidence.text('refusal.txt')}")
        return
    shares_a_gpu = evidence.json("shares-a-gpu.json")
    yield info(
        f"{name}: GPUs", "they share one GPU, over sockets" if shares_a_gpu else "each has a GPU"
    )
    yield from judge_hang(name, "waited_for", "next_batch", evidence)

    answer, pids = in_hang(evidence)[-1]["answer"], evidence.json("row.json")["pids"]
    waiting, named = (
        [(one["rank"], one["pid"]) for one in answer[side]] for side in ("waiting", "waited_for")
    )
    is_right = (waiting, named) == ([(0, pids[0])], [(1, pids[1])])
    yield check(f"{name}: who", is_right, f"as (rank, pid), {waiting} wait for {named} of {pids}")
    counts = [
        communicator["collectives"]
        for pid in pids
        for report in answer["hosts"]
        for communicator in ranks.communicators(report, pid)
    ]
    own = [STEPS_BEFORE + COLLECTIVES_AHEAD, STEPS_BEFORE]
    is_said = f"has issued {COLLECTIVES_AHEAD} collectives fewer" in answer["summary"]
    yield check(f"{name}: count", counts == own and is_said, f"ours {counts}, their own {own}")
    # NCCL and PyTorch add threads of their own, which must not make a resting rank seem to wait.
    seen = [
        one for rank in answer["waited_for"] for one in rank.get("stack", {}).get("threads", [])
    ]
    inside = [thread["name"] for thread in seen if thread["in_driver"]]
    detail = f"of {len(seen)} threads, in the driver: {inside}"
    yield check(f"{name}: the stalled rank is in no call", bool(seen) and not inside, detail)


STUCK = Row(
    "why: long kernel",
    "a job behind a long kernel is stuck at its function and line, and runs afterwards",
    measure_stuck,
    judge_stuck,
    agent=DEFAULTS,
)
TWO_RANKS = Row(
    "why: two ranks",
    "in a real hang of NCCL, the rank that has stalled is named with its line and its count",
    measure_two_ranks,
    judge_two_ranks,
    Gpu.NEEDED_OR_REHEARSED,
    agent=DEFAULTS,
)
