"""Asks one of the agent's commands again and again while a worker waits, and finds the answers that
belong to the wait."""

from __future__ import annotations

import json
import time
from typing import Any

from harness import threads
from harness.evidence import Evidence
from harness.host import Host
from harness.worker import Worker

# By then a job has filled its queue, and stays at one place.
FIRST_LOOK_SECONDS = 1


def take(host: Host, command: str, worker: Worker) -> Any:
    """Adds the answer of `stack` or `why` to the file of that name."""
    began_ns = time.monotonic_ns()
    answer = json.loads(host.agent.command(command, "--json", "--pid", str(worker.pid)))
    look = {"began_ns": began_ns, "ended_ns": time.monotonic_ns(), "answer": answer}
    host.evidence.append_json(f"{command}.jsonl", look)
    return answer


def take_until_done(host: Host, command: str, worker: Worker, seconds_between: float) -> None:
    """The worker has begun `whereabouts.follow`."""
    time.sleep(FIRST_LOOK_SECONDS)
    host.evidence.save_json("threads.json", threads.describe(worker.pid))
    while not worker.connection.poll(seconds_between):
        take(host, command, worker)
    host.evidence.save_json("wait.json", worker.result())


def during_wait(evidence: Evidence, command: str, margin_seconds: float = 0) -> list[Any]:
    wait = evidence.json("wait.json")
    return [
        look
        for look in evidence.json_lines(f"{command}.jsonl")
        if wait["began_ns"] <= look["began_ns"]
        and look["ended_ns"] <= wait["ended_ns"] - margin_seconds * 1e9
    ]


def own_frames(evidence: Evidence, look: Any) -> list[Any]:
    """Where the worker saw itself when that look ended."""
    places = evidence.json("wait.json")["places"]
    earlier = [place["frames"] for place in places if place["since_ns"] <= look["ended_ns"]]
    return list(earlier[-1]) if earlier else []


def place(frame: Any) -> str:
    """A Python frame, as `why` words it."""
    return f"{frame['function']} ({frame['file'].rsplit('/', 1)[-1]}:{frame['line']})"
