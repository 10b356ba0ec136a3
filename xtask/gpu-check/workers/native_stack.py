"""Unwinds a thread while it waits in the driver, as the signal handler of a profiler does."""

from __future__ import annotations

import ctypes
import signal
import threading
import time
from ctypes import c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

from . import cuda_driver

MAX_FRAMES = 256

libc = ctypes.CDLL(None)
libc.backtrace_symbols.restype = ctypes.POINTER(c_char_p)


def backtrace() -> list[str]:
    """The calling thread's native frames, the innermost first, each with its file."""
    frames = (c_void_p * MAX_FRAMES)()
    count = libc.backtrace(frames, MAX_FRAMES)
    return [name.decode() for name in libc.backtrace_symbols(frames, count)[:count]]


def unwind_in_wait(seconds: int) -> dict[str, Any]:
    """A host function keeps the stream busy, so this needs no framework and no long kernel."""
    cuda_driver.load_kernel()
    # The first backtrace also loads the unwinder, which a signal handler must not do.
    outside, inside = backtrace(), []
    # A handler of the signal module would run only after the call had returned.
    handler = ctypes.CFUNCTYPE(None, c_int)(lambda _: inside.extend(backtrace()))
    libc.signal(signal.SIGUSR2, handler)
    timer = threading.Timer(
        seconds / 2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR2)
    )
    cuda_driver.succeed("cuLaunchHostFunc", None, libc.sleep, c_void_p(seconds))
    timer.start()
    began = time.monotonic()
    cuda_driver.succeed("cuStreamSynchronize", None)
    waited = time.monotonic() - began
    timer.join()
    mappings = Path("/proc/self/maps").read_text().splitlines()
    return {
        "outside": outside,
        "inside": inside,
        "seconds": waited,
        "uprobes_mappings": [line for line in mappings if "[uprobes" in line],
    }
