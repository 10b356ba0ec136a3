"""Records that an application makes itself."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, TypedDict

from ._delivery import Record, delivery

if TYPE_CHECKING:
    from typing_extensions import Unpack

CORRELATION_VARIABLE = "WARPWATCH_CORRELATION_ID"
MAX_ERROR_CHARS = 256


class Details(TypedDict, total=False):
    """What any record may have. docs/records.md explains each."""

    device: str | int | None
    error: str | None
    success: bool | None
    start_ns: int | None
    stream: int | None
    correlation_id: str | None
    metrics: Mapping[str, float] | None


def _add(record: Record, duration_ns: float, details: Details) -> None:
    record.update(details, duration_ns=duration_ns)
    try:
        record["duration_ns"] = round(duration_ns)
        record["metrics"] = dict(record.get("metrics") or {}) or None
    except Exception:
        # The agent refuses it, and that is logged.
        pass
    record.setdefault("correlation_id", os.environ.get(CORRELATION_VARIABLE))
    delivery.add(record)


def record_kernel(name: str, duration_ns: float, **details: Unpack[Details]) -> None:
    """One run of a kernel, with its time on the device, such as two CUDA events give."""
    _add({"type": "kernel", "name": name}, duration_ns, details)


def record_memory(
    operation: str, size: int | None, duration_ns: float, **details: Unpack[Details]
) -> None:
    """One memory operation of `size` bytes, such as a "host_to_device" copy."""
    _add({"type": "memory", "operation": operation, "bytes": size}, duration_ns, details)


def record_compilation(name: str, duration_ns: float, **details: Unpack[Details]) -> None:
    _add({"type": "compilation", "name": name}, duration_ns, details)


@contextmanager
def _timed(
    record: Record, synchronize: Callable[[], object] | None, details: Details
) -> Iterator[None]:
    wait = synchronize or (lambda: None)
    wait()
    details["start_ns"] = time.time_ns()
    began = time.perf_counter_ns()
    try:
        yield
        wait()
    except BaseException as error:
        details["error"] = _describe(error)
        raise
    finally:
        _add(dict(record), time.perf_counter_ns() - began, details)


def _describe(error: BaseException) -> str:
    try:
        message = str(error).partition("\n")[0].encode(errors="replace").decode()
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}".rstrip(": ")[:MAX_ERROR_CHARS]


def time_kernel(
    name: str, *, synchronize: Callable[[], object] | None, **details: Unpack[Details]
) -> AbstractContextManager[None]:
    """Times a block as one kernel. An exception is recorded as its error, and goes on.

    A launch only queues its kernel, so `synchronize`, such as torch.cuda.synchronize, is called
    before and after. Give None only if the block itself waits for the GPU.
    """
    return _timed({"type": "kernel", "name": name}, synchronize, details)


def time_memory(
    operation: str,
    size: int | None,
    *,
    synchronize: Callable[[], object] | None,
    **details: Unpack[Details],
) -> AbstractContextManager[None]:
    """As time_kernel, for a memory operation."""
    return _timed({"type": "memory", "operation": operation, "bytes": size}, synchronize, details)


def time_compilation(name: str, **details: Unpack[Details]) -> AbstractContextManager[None]:
    """Times a block as a compilation. An exception is recorded as its error, and goes on."""
    return _timed({"type": "compilation", "name": name}, None, details)
