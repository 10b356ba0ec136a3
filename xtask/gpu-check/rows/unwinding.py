"""The agent times a wait without replacing its return address, so the thread can be unwound."""

from __future__ import annotations

from collections.abc import Iterator

from harness.agent import ALL_RESULTS
from harness.evidence import Evidence
from harness.host import Host
from harness.row import Result, Row, check
from harness.worker import Start

WAIT_SECONDS = 2


def measure(host: Host) -> None:
    seen = host.worker(Start.FRESH).call("native_stack.unwind_in_wait", WAIT_SECONDS)
    host.evidence.save_json("stacks.json", seen)


def judge(evidence: Evidence) -> Iterator[Result]:
    seen = evidence.json("stacks.json")
    inside, outside = seen["inside"], seen["outside"]
    in_driver = sum("libcuda.so" in frame for frame in inside)
    # A whole stack ends in the frame in which the same thread's stack ended before the wait.
    is_whole = in_driver > 0 and inside[-1] == outside[-1]
    detail = f"{len(inside)} frames, {in_driver} in libcuda; the outermost: {''.join(inside[-1:])}"
    yield check("unwinding: whole stack", is_whole, detail)
    mappings = seen["uprobes_mappings"]
    yield check("unwinding: no [uprobes] mapping", not mappings, "; ".join(mappings) or "none")
    ours = evidence.page().total("gpu_process_sync_seconds_total", pid=evidence.pid)
    own = seen["seconds"]
    is_timed = own >= 0.8 * WAIT_SECONDS and abs(ours - own) < 0.1
    yield check("unwinding: timed", is_timed, f"ours {ours:.2f} s, its own {own:.2f} s")


UNWINDING = Row(
    "unwinding",
    "a thread in cuStreamSynchronize keeps its whole native stack while the wait is timed",
    measure,
    judge,
    packages=(),
    # By default a sampled result takes a return probe, and that alone would make the mapping.
    agent=ALL_RESULTS,
)
