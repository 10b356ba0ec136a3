"""What a process can see of the agent's links: the breakpoints in its own cuLaunchKernel."""

from __future__ import annotations

import ctypes
import threading
import time
from ctypes import c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from . import cuda_driver, export_shapes

LAUNCH = "cuLaunchKernel"
LOOK_INTERVAL_SECONDS = 0.001
LOOK_LIMIT_SECONDS = 10


def rename(name: str) -> None:
    Path("/proc/self/comm").write_text(name)


@cache
def code_in_file() -> bytes:
    return export_shapes.code_of(LAUNCH)[1]


def breakpoints() -> int:
    """Nothing but a probe makes the code in memory differ from that in the file."""
    code, address = code_in_file(), ctypes.cast(cuda_driver.driver()[LAUNCH], c_void_p)
    return sum(now != before for now, before in zip(ctypes.string_at(address, len(code)), code))


def launch_at_once(launches: int) -> dict[str, Any]:
    """No framework's start-up gives the agent extra time here. Times are from loading libcuda."""
    cuda_driver.load()
    loaded = time.monotonic()
    seen: dict[str, Any] = {"linked_seconds": None}

    def await_breakpoint() -> None:
        while not breakpoints() and time.monotonic() < loaded + LOOK_LIMIT_SECONDS:
            time.sleep(LOOK_INTERVAL_SECONDS)
        seen["linked_seconds"] = time.monotonic() - loaded if breakpoints() else None

    watcher = threading.Thread(target=await_breakpoint)
    watcher.start()
    cuda_driver.succeed("cuInit", 0)
    cuda_driver.get("cuDevicePrimaryCtxRetain", 0)
    seen["context_seconds"] = time.monotonic() - loaded
    function = cuda_driver.load_kernel()
    buffer = cuda_driver.get("cuMemAlloc_v2", c_size_t(4)).value or 0
    seen["launch_seconds"] = time.monotonic() - loaded
    seen["launches"] = [cuda_driver.launch(function, buffer) for _ in range(launches)].count(0)
    cuda_driver.succeed("cuCtxSynchronize")
    watcher.join()
    return seen
