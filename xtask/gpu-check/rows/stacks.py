"""`warpwatch stack` on a job that rests, and on threads that wait in the real driver."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness import threads
from harness.agent import DEFAULTS
from harness.evidence import Evidence
from harness.host import Host
from harness.row import Result, Row, check, info

from . import looks

LOOKS_AT_REST = 3
SECONDS_BETWEEN_LOOKS = 0.2
# The last launches of a queue that empties are no longer at one place.
MARGIN_SECONDS = 0.3
LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx")


@dataclass(frozen=True)
class Wait:
    name: str
    # One of the ways in workers/torch_waits.py.
    way: str
    # The thread is in one of these.
    calls: tuple[str, ...]
    where: str
    seconds: float = 4
    is_older_than_probes: bool = False


def measure_rest(host: Host) -> None:
    worker = host.worker()
    worker.call("torch_waits.prepare", host.device)
    worker.call("torch_waits.prepare_backward")
    host.evidence.save_json("threads.json", threads.describe(worker.pid))
    for _ in range(LOOKS_AT_REST):
        time.sleep(SECONDS_BETWEEN_LOOKS)
        looks.take(host, "stack", worker)


def measure(wait: Wait, host: Host) -> None:
    worker = host.worker()
    worker.call("torch_waits.prepare", host.device)
    tid = worker.call("torch_waits.prepare_backward") if wait.way == "backward" else worker.pid
    host.evidence.save_json("waiting-thread.json", tid)
    if wait.is_older_than_probes:
        host.agent.command("pause")
    worker.begin(
        "whereabouts.follow", "torch_waits.wait_behind_long_kernel", wait.way, wait.seconds
    )
    if wait.is_older_than_probes:
        time.sleep(looks.FIRST_LOOK_SECONDS)
        host.evidence.save_json("resumed.json", time.monotonic_ns())
        host.agent.command("resume")
    looks.take_until_done(host, "stack", worker, SECONDS_BETWEEN_LOOKS)


def threads_in(look: Any) -> list[Any]:
    return [thread for process in look["answer"]["processes"] for thread in process["threads"]]


def thread_in(look: Any, tid: int) -> Any:
    absent = {"name": "absent", "in_driver": False, "in_call": None, "python": [], "native": []}
    return next((thread for thread in threads_in(look) if thread["tid"] == tid), absent)


def is_libcuda(frame: Any) -> bool:
    return bool(frame["module"].startswith("libcuda.so"))


def path_of(thread: Any) -> str:
    """The files that its native frames are in, from the innermost."""
    runs = itertools.groupby(frame["module"] for frame in thread["native"])
    return " < ".join(module for module, _ in runs) or "no native frames"


def judge_cost(name: str, taken: list[Any]) -> Result:
    seconds = [(look["ended_ns"] - look["began_ns"]) / 1e9 for look in taken]
    processes = [process for look in taken for process in look["answer"]["processes"]]
    caveats = sorted({caveat for process in processes for caveat in process["caveats"]})
    detail = f"{min(seconds):.2f} to {max(seconds):.2f} s for {len(threads_in(taken[0]))} threads"
    return info(f"{name}: time", "; ".join([detail, *caveats]))


def judge_rest(evidence: Evidence) -> Iterator[Result]:
    name, taken = REST.name, evidence.json_lines("stack.jsonl")
    seen = [thread for look in taken for thread in threads_in(look)]
    inside = {thread["name"] for thread in seen if any(map(is_libcuda, thread["native"]))}
    # Without such a thread, the next comparison would show nothing.
    yield check(f"{name}: the driver's threads", bool(inside), f"in libcuda: {sorted(inside)}")
    wrong = {f"{thread['name']}: {path_of(thread)}" for thread in seen if thread["in_driver"]}
    detail = "; ".join(sorted(wrong)) or f"none of {len(seen)} in {len(taken)} looks"
    yield check(f"{name}: no thread is in a call", bool(seen) and not wrong, detail)
    yield judge_cost(name, taken)


def compare_python(evidence: Evidence, look: Any) -> tuple[bool, str]:
    ours = [looks.place(frame) for frame in thread_in(look, evidence.pid)["python"]]
    own = [looks.place(frame) for frame in looks.own_frames(evidence, look)]
    if own and ours == own:
        return True, f"{len(own)} frames: {' < '.join(own[:3])}"
    return False, f"ours {ours}, its own {own}"


def compare_native(evidence: Evidence, look: Any) -> tuple[bool, str]:
    tid = evidence.json("waiting-thread.json")
    thread = thread_in(look, tid)
    outward = list(itertools.dropwhile(lambda frame: not is_libcuda(frame), thread["native"]))
    functions = " ".join(frame["function"] or "" for frame in outward)
    if tid == evidence.pid:
        is_whole = "_PyEval_EvalFrame" in functions and "__libc_start_main" in functions
    else:
        # A stripped libc has no name for the function in which a thread starts.
        starts_in_libc = outward and outward[-1]["module"].startswith(("libc.", "libc-"))
        is_whole = bool(starts_in_libc) and len({frame["module"] for frame in outward}) > 2
    return is_whole, f"{len(thread['native'])} frames: {path_of(thread)}"


def compare_call(calls: tuple[str, ...], evidence: Evidence, look: Any) -> tuple[bool, str]:
    inside = [thread for thread in threads_in(look) if thread["in_driver"]]
    is_alone = [thread["tid"] for thread in inside] == [evidence.json("waiting-thread.json")]
    detail = ", ".join(f"{one['tid']} ({one['name']}) is in {one['in_call']}" for one in inside)
    return is_alone and inside[0]["in_call"] in calls, detail or "no thread is in the driver"


def judge(name: str, wait: Wait, evidence: Evidence) -> Iterator[Result]:
    own = evidence.json("wait.json")
    waited = (own["ended_ns"] - own["began_ns"]) / 1e9
    detail = (
        f"it waited {waited:.1f} s for a kernel of {wait.seconds} s and went on; its second thread "
        f"paused for {own['longest_pause_seconds']:.2f} s at most"
    )
    yield check(f"{name}: unharmed", 0.8 <= waited / wait.seconds <= 1.25, detail)
    if wait.is_older_than_probes:
        lead = (evidence.json("resumed.json") - own["began_ns"]) / 1e9
        yield check(f"{name}: it began unseen", lead > 0, f"{lead:.2f} s before the resume")
    taken = looks.during_wait(evidence, "stack", MARGIN_SECONDS)
    if not taken:
        raise RuntimeError("no look ended within the wait")
    comparisons: dict[str, Callable[[Evidence, Any], tuple[bool, str]]] = {
        "Python": compare_python,
        "native": compare_native,
        "call": partial(compare_call, wait.calls),
    }
    # A thread that spins is caught at another instruction each time, so every look has to be right.
    for what, compare in comparisons.items():
        outcomes = [compare(evidence, look) for look in taken]
        right = sum(holds for holds, _ in outcomes)
        detail = f"{right} of {len(taken)} looks; {min(outcomes)[1]}"
        yield check(f"{name}: {what}", right == len(taken), detail)
    yield judge_cost(name, taken)


def row(wait: Wait) -> Row:
    name = f"stack: {wait.name}"
    return Row(
        name,
        f"the Python frames, native frames and call of a thread {wait.where}",
        partial(measure, wait),
        partial(judge, name, wait),
        # With the event log, a hot thread's launch would not take the probes' shortcut.
        agent=DEFAULTS,
    )


REST = Row(
    "stack: at rest",
    "no thread of a resting job is in a driver call, though the driver's own are in libcuda",
    measure_rest,
    judge_rest,
    agent=DEFAULTS,
)
WAITS = [
    Wait("stream", "synchronize_stream", ("cuStreamSynchronize",), "in cuStreamSynchronize"),
    Wait("full queue", "fill_queue", LAUNCHES, "in a launch, as the queue is full"),
    Wait(
        "autograd",
        "backward",
        ("cuMemcpyDtoHAsync", "cuMemcpyAsync", "cuStreamSynchronize"),
        "of PyTorch's that copies a gradient to the host in backward()",
    ),
]
ROWS = [REST, *map(row, WAITS)]
OLDER_THAN_PROBES = row(
    Wait(
        "unseen call",
        "synchronize",
        ("cuCtxSynchronize",),
        "in a cuCtxSynchronize that began while the agent was paused",
        # On a busy host, attaching the probes again takes several seconds of this.
        seconds=16,
        is_older_than_probes=True,
    )
)
