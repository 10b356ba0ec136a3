"""Reads a PyTorch profiler's trace one event at a time, since parsing it whole would keep every
other thread waiting.

The profiler does not escape the names of Python frames, so a trace as a whole need not be JSON.
After an unreadable event the reader looks for the start of the next. `warpwatch import` follows
the same rules, in agent/crates/analysis/src/profile/pytorch/stream.rs.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

MAX_EVENT_CHARS = 4 << 20
TRUNCATED = "it is truncated, or is not JSON"
TOO_LARGE = f"it has an event of over {MAX_EVENT_CHARS >> 20} MiB, which is the limit"
_START_OF_LIST = re.compile(r'^\s*\[|"traceEvents"\s*:\s*\[')
_SEPARATOR = re.compile(r"[\s,]*")
_NEXT_EVENT = re.compile(r',\s*\{\s*"(?:ph|cat|name|pid|tid|ts|dur|args)"\s*:')
_END_OF_LIST = re.compile(r"(?<=\})\s*\]")
_BASE_TIME = re.compile(r'"baseTimeNanoseconds"\s*:\s*(\d+)')


@dataclass
class Event:
    """An event that the format calls complete. Its times count from the trace's base time."""

    category: str
    name: str
    tid: object
    start_ns: int
    duration_ns: int
    has_negative_duration: bool
    args: dict[str, Any]

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.duration_ns


def open_trace(path: str) -> IO[str]:
    return open(path, encoding="utf-8-sig", errors="surrogateescape")


def _nanoseconds(microseconds: object) -> int:
    if isinstance(microseconds, bool) or not isinstance(microseconds, (int, float)):
        raise TypeError("a time is not a number")
    microseconds = max(microseconds, 0)
    return int(microseconds) * 1000 + math.floor(microseconds % 1 * 1000 + 0.5)


def _text(value: object) -> str:
    if value is not None and not isinstance(value, str):
        raise TypeError("a name is not text")
    return value or ""


def _complete_event(fields: Any) -> Event | None:
    """Raises if a field has the wrong type, or a complete event lacks its times."""
    category, name = _text(fields.get("cat")), _text(fields.get("name"))
    if fields.get("ph") != "X":
        return None
    args = fields.get("args")
    return Event(
        category=category.lower(),
        name=name,
        tid=fields.get("tid"),
        start_ns=_nanoseconds(fields.get("ts")),
        duration_ns=_nanoseconds(fields.get("dur")),
        has_negative_duration=fields["dur"] < 0,
        args=args if isinstance(args, dict) else {},
    )


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


class TraceFile:
    def __init__(self, text: str) -> None:
        self.text = text
        base = _BASE_TIME.search(text)
        self.base_ns = int(base[1]) if base else 0
        self.unreadable_events = 0

    def complete_events(self) -> Iterator[Event]:
        start = _START_OF_LIST.search(self.text)
        if not start:
            raise ValueError("it has no traceEvents")
        position = start.end()
        while True:
            gap = _SEPARATOR.match(self.text, position)
            position = gap.end() if gap else position
            if self.text.startswith("]", position):
                break
            event, position = self.read_event(position)
            if event:
                yield event
        if not self.text[position:].rstrip().endswith("}" if "traceEvents" in start[0] else "]"):
            raise ValueError(TRUNCATED)

    def read_event(self, start: int) -> tuple[Event | None, int]:
        """Returns the event if it is readable and complete, and where it ends."""
        limit = start + MAX_EVENT_CHARS
        boundary = _NEXT_EVENT.search(self.text, start, limit)
        try:
            fields, end = self.parse(start, boundary.start() if boundary else limit)
        except (ValueError, RecursionError):
            if not boundary and limit < len(self.text):
                raise ValueError(TOO_LARGE) from None
            boundary = boundary or _END_OF_LIST.search(self.text, start)
            if not boundary:
                raise ValueError(TRUNCATED) from None
            self.unreadable_events += 1
            return None, boundary.start()
        try:
            # This raises if the event had bytes that are not UTF-8.
            self.text[start:end].encode()
            return _complete_event(fields), end
        except (AttributeError, OverflowError, TypeError, ValueError):
            self.unreadable_events += 1
            return None, end

    def parse(self, start: int, likely_end: int) -> tuple[Any, int]:
        """The decoder gets only a piece, since each of its errors counts all lines before it."""
        try:
            fields, length = _DECODER.raw_decode(self.text[start:likely_end])
        except json.JSONDecodeError as error:
            if error.pos < likely_end - start:
                raise
            # The piece ended early, at an object in the arguments that looks like an event.
            fields, length = _DECODER.raw_decode(self.text[start : start + MAX_EVENT_CHARS])
        return fields, start + length
