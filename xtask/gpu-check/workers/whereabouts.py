"""Runs another worker function, and notes where it is, as its own interpreter sees that."""

from __future__ import annotations

import importlib
import sys
import threading
import time
import traceback
from typing import Any

LOOK_INTERVAL_SECONDS = 0.05


def frames_of(thread: int) -> list[dict[str, Any]]:
    """They are in the agent's form and order."""
    return [
        {
            "function": getattr(frame.f_code, "co_qualname", frame.f_code.co_name),
            "file": frame.f_code.co_filename,
            "line": line,
        }
        for frame, line in traceback.walk_stack(sys._current_frames()[thread])
    ]


def follow(name: str, *arguments: object) -> dict[str, Any]:
    """Adds each place that the function was seen at to its result. A pause between two looks
    bounds the time for which the process can have been stopped."""
    module, function = name.split(".")
    run = getattr(importlib.import_module(f"workers.{module}"), function)
    followed, has_ended = threading.get_ident(), threading.Event()
    places: list[dict[str, Any]] = []
    times = [time.monotonic_ns()]

    def look() -> None:
        while not has_ended.wait(LOOK_INTERVAL_SECONDS):
            frames = frames_of(followed)
            times.append(time.monotonic_ns())
            if not places or places[-1]["frames"] != frames:
                places.append({"since_ns": times[-1], "frames": frames})

    follower = threading.Thread(target=look, daemon=True)
    follower.start()
    try:
        result = run(*arguments)
    finally:
        has_ended.set()
        follower.join()
    times.append(time.monotonic_ns())
    longest = max(later - earlier for earlier, later in zip(times, times[1:]))
    return {**result, "places": places, "longest_pause_seconds": longest / 1e9}
