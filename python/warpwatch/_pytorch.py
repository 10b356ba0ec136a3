"""A handler for torch.profiler. Only its exported trace has occupancy, registers and bandwidth."""

from __future__ import annotations

import json
import os
import re
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, Any, Protocol

from ._delivery import Record, delivery
from ._records import CORRELATION_VARIABLE

OPERATIONS = {
    "HtoD": "host_to_device",
    "DtoH": "device_to_host",
    "DtoD": "device_to_device",
    "HtoH": "host_to_host",
    "PtoP": "peer",
}
# Each with its key in a trace, its unit, and the most that it can be.
KERNEL_METRICS = {
    "occupancy": ("est. achieved occupancy %", 0.01, 1.0),
    "registers_per_thread": ("registers per thread", 1.0, 1e9),
    "shared_memory_bytes": ("shared memory", 1.0, 1e9),
}
MEMORY_METRICS = {"memory_bandwidth": ("memory bandwidth (GB/s)", 1e9, 1e18)}
# Earlier times count from a boot.
FIRST_UNIX_NS = 10**18
MAX_NAME_CHARS = 8192
_SEPARATOR = re.compile(r"[\s,]*")


class Profiler(Protocol):
    def export_chrome_trace(self, path: str) -> object: ...


def _events(text: str) -> Iterator[dict[str, Any]]:
    """One at a time, since parsing it whole would keep every other thread waiting."""
    start = re.search(r'"traceEvents"\s*:\s*\[|^\s*\[', text)
    if not start:
        raise ValueError("it has no traceEvents")
    decoder, position = json.JSONDecoder(strict=False), start.end()
    while True:
        gap = _SEPARATOR.match(text, position)
        position = gap.end() if gap else position
        if text.startswith("]", position):
            return
        try:
            event, position = decoder.raw_decode(text, position)
        except ValueError:
            raise ValueError("it is truncated, or is not JSON") from None
        yield event


def _nanoseconds(microseconds: float) -> int:
    return int(microseconds) * 1000 + round(microseconds % 1 * 1000)


def _record(event: dict[str, Any], base_ns: int) -> Record | None:
    category, name, args = event.get("cat", "").lower(), event["name"], event.get("args", {})
    record: Record
    if category == "kernel":
        record, metrics = {"type": "kernel", "name": name[:MAX_NAME_CHARS]}, KERNEL_METRICS
    elif category in ("gpu_memcpy", "memcpy", "gpu_memset", "memset"):
        ends = name.partition(" ")[2][:4].replace("A", "D")
        operation = "memset" if "memset" in category else OPERATIONS.get(ends, "unknown")
        record = {"type": "memory", "operation": operation, "bytes": args.get("bytes")}
        metrics = MEMORY_METRICS
    else:
        return None
    start_ns = base_ns + _nanoseconds(event["ts"])
    record.update(
        device=args.get("device"),
        stream=args.get("stream"),
        start_ns=start_ns if start_ns >= FIRST_UNIX_NS else None,
        duration_ns=_nanoseconds(event["dur"]),
        source="profiler",
        correlation_id=os.environ.get(CORRELATION_VARIABLE),
        metrics={
            metric: args[key] * unit
            for metric, (key, unit, most) in metrics.items()
            if isinstance(args.get(key), (int, float)) and 0 <= args[key] * unit <= most
        },
    )
    # The profiler writes 0 where its estimate fails.
    if record["metrics"].get("occupancy") == 0:
        del record["metrics"]["occupancy"]
    return record


def _records(file: IO[str]) -> Iterator[Record]:
    with file:
        text = file.read()
    base = re.search(r'"baseTimeNanoseconds"\s*:\s*(\d+)', text)
    records: list[Record] = []
    weights: Counter[str | None] = Counter()
    window_ns, first, last = 0, float("inf"), 0.0
    for event in (event for event in _events(text) if event.get("ph") == "X"):
        if event.get("cat") == "Trace":
            window_ns = _nanoseconds(event["dur"])
        first, last = min(first, event["ts"]), max(last, event["ts"] + event["dur"])
        if record := _record(event, int(base[1]) if base else 0):
            records.append(record)
            weights[record.get("name")] += record["duration_ns"]
    if not records:
        raise ValueError("it has no GPU events; is ProfilerActivity.CUDA among the activities?")
    # The heaviest kernels first, so that they get series of their own.
    yield from sorted(records, key=lambda record: -weights[record.get("name")])
    window_ns = window_ns or _nanoseconds(last - first)
    for device in {record["device"] for record in records}:
        yield {"type": "window", "device": device, "duration_ns": window_ns}


def trace_handler(save_to: str | os.PathLike[str] | None = None) -> Callable[[Profiler], None]:
    """An on_trace_ready handler. A trace can be exported only once, so to keep it for other tools
    too, name a folder."""

    def handle(profiler: Profiler) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="warpwatch-") as scratch:
                folder = scratch if save_to is None else os.fspath(save_to)
                os.makedirs(folder, exist_ok=True)
                name = f"{socket.gethostname()}_{os.getpid()}.{time.time_ns()}.pt.trace.json"
                path = os.path.join(folder, name)
                profiler.export_chrome_trace(path)
                # The open file outlives its folder, and is closed by the delivery's thread.
                delivery.add_trace(_records(open(path, encoding="utf-8", errors="replace")))
        except Exception as error:
            delivery.drop_trace(error)

    return handle


def on_trace_ready(profiler: Profiler) -> None:
    """For torch.profiler.profile(on_trace_ready=warpwatch.on_trace_ready)."""
    trace_handler()(profiler)
