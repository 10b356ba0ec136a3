"""A bounded queue of records, and the thread that empties it."""

from __future__ import annotations

import atexit
import json
import logging
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from . import _agent
from ._counter import SharedCounter

Record = dict[str, Any]

MAX_RECORDS = 50_000
MAX_TRACES = 2
BATCH_BYTES = 512 * 1024
GATHER_SECONDS = 0.05
EXIT_SECONDS = 5.0
MAX_TRIES = 10
MAX_WARNINGS = 20

log = logging.getLogger("warpwatch")


@dataclass
class Statistics:
    """What has become of this process's records."""

    accepted: int = 0
    refused: int = 0
    """The agent found something wrong with them."""
    dropped: int = 0
    """The queue was full, or the agent was away."""
    dropped_traces: int = 0
    """Of the PyTorch profiler: unreadable, without GPU events, or too many at once."""
    skipped_events: int = 0
    """Of the PyTorch profiler's traces: unreadable, or with impossible times."""


def _encode(record: Record) -> bytes:
    """A value that is missing or not finite is left out, so that the record's time still counts."""
    given = (record.get("metrics") or {}).items()
    numbers = {key: float(value) for key, value in given if value is not None}
    record["metrics"] = {key: value for key, value in numbers.items() if math.isfinite(value)}
    known = {key: value for key, value in record.items() if value is not None}
    return json.dumps(known, default=float, allow_nan=False).encode()


class Delivery:
    """Its thread lives only while there is work."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.records: deque[Record] = deque()
        self.traces: deque[Iterable[Record]] = deque()
        self.counts = Statistics()
        # Callers' threads raise these two counts as well as the thread that sends.
        self.dropped = SharedCounter()
        self.dropped_traces = SharedCounter()
        self.working = threading.Lock()
        self.warnings: set[str] = set()
        self.deadline: float | None = None
        self.has_finalizer = False

    def warn(self, message: str) -> None:
        if message not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.add(message)
            log.warning("warpwatch: %s", message)

    def add(self, record: Record) -> None:
        if len(self.records) < MAX_RECORDS:
            self.records.append(record)
        else:
            self.dropped.add(1)
        self.wake()

    def add_trace(self, records: Iterable[Record]) -> None:
        """They are read on the delivery's thread."""
        if len(self.traces) < MAX_TRACES:
            self.traces.append(records)
        else:
            self.drop_trace("they come faster than they can be sent")
        self.wake()

    def drop_trace(self, cause: object) -> None:
        self.dropped_traces.add(1)
        self.warn(f"a profiler trace is left out: {cause}")

    def skip_events(self, count: int, cause: str) -> None:
        if count:
            self.counts.skipped_events += count
            self.warn(f"events of a profiler trace that {cause} are skipped")

    def wake(self) -> None:
        if self.deadline is not None:
            # Python is exiting, and this may be an atexit handler that runs after ours.
            if threading.current_thread() is threading.main_thread():
                self.finish()
        elif self.working.acquire(blocking=False):
            try:
                self.arrange_to_finish()
                threading.Thread(target=self.work, name="warpwatch", daemon=True).start()
            except Exception:
                self.working.release()

    def arrange_to_finish(self) -> None:
        """multiprocessing's children run no atexit handlers."""
        finalizers = sys.modules.get("multiprocessing.util")
        if finalizers and not self.has_finalizer:
            self.has_finalizer = True
            finalizers.Finalize(None, self.finish, exitpriority=0)

    def has_work(self) -> bool:
        return bool(self.records or self.traces)

    def work(self) -> None:
        try:
            while self.has_work() and self.deadline is None:
                time.sleep(GATHER_SECONDS)
                self.send_queued()
        finally:
            self.working.release()
        if self.has_work():
            self.wake()

    def finish(self) -> None:
        """Sends what is left on this thread, since Python starts none while it exits."""
        self.deadline = self.deadline or time.monotonic() + EXIT_SECONDS
        if self.seconds_left() and self.working.acquire(timeout=self.seconds_left()):
            try:
                self.send_queued()
            finally:
                self.working.release()

    def seconds_left(self) -> float:
        return math.inf if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def send_queued(self) -> None:
        self.send_all(self.records.popleft() for _ in range(len(self.records)))
        for _ in range(len(self.traces)):
            try:
                self.send_all(self.traces.popleft())
            except Exception as error:
                self.drop_trace(error)

    def send_all(self, records: Iterable[Record]) -> None:
        is_answering = True
        for lines in self.batches(records):
            if not self.seconds_left():
                return self.warn("records are dropped: there was no time left at exit")
            is_answering = is_answering and self.send(lines)
            self.dropped.add(len(lines))

    def batches(self, records: Iterable[Record]) -> Iterator[list[bytes]]:
        lines: list[bytes] = []
        size = 0
        for record in records:
            try:
                lines.append(_encode(record))
            except Exception as error:
                self.counts.refused += 1
                self.warn(f"a record is not JSON: {error}")
                continue
            size += len(lines[-1])
            if size >= BATCH_BYTES:
                yield lines
                lines, size = [], 0
        if lines:
            yield lines

    def send(self, lines: list[bytes]) -> bool:
        """Removes the lines that the agent has read, and returns whether that was all."""
        try:
            for _ in range(MAX_TRIES):
                status, receipt = _agent.post(lines)
                self.counts.accepted += receipt["accepted"]
                self.counts.refused += receipt["refused"]
                del lines[: receipt["accepted"] + receipt["refused"]]
                for refusal in receipt["errors"]:
                    self.warn(f"a record was refused: {refusal['error']}")
                if status != 429 or self.seconds_left() < 1:
                    break
                time.sleep(1)
            if lines:
                self.warn(f"records are dropped: {receipt.get('error')}")
        except Exception as error:
            self.deadline = self.deadline and time.monotonic()
            self.warn(f"records are dropped while the agent is away: {error}")
        return not lines


delivery = Delivery()
# The parent sends what is queued, and the child has no thread.
os.register_at_fork(after_in_child=delivery.reset)
atexit.register(delivery.finish)


def flush(timeout: float = 5.0) -> bool:
    """Waits until nothing is queued or being sent, and returns whether that came about in time.
    It is needed only before os._exit or exec."""
    deadline = time.monotonic() + timeout
    while delivery.has_work() or delivery.working.locked():
        if time.monotonic() >= deadline:
            return False
        delivery.wake()
        time.sleep(0.005)
    return True


def statistics() -> Statistics:
    dropped, dropped_traces = delivery.dropped.total(), delivery.dropped_traces.total()
    return replace(delivery.counts, dropped=dropped, dropped_traces=dropped_traces)
