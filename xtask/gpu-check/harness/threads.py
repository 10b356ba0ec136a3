"""What the kernel shows of a process's threads, from which a wrong stack can be worked out."""

from __future__ import annotations

import bisect
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

STACK_BYTES = 16 << 10


def describe(pid: int) -> dict[str, Any]:
    process = Path(f"/proc/{pid}")
    mappings = (process / "maps").read_text().splitlines()
    code = [line.split()[0].split("-") for line in mappings if "x" in line.split()[1]]
    edges = [int(edge, 16) for both in code for edge in both]
    threads = {}
    with open(process / "mem", "rb", buffering=0) as memory:
        for thread in (process / "task").iterdir():
            # A thread can end at any time.
            with suppress(OSError):
                seen: dict[str, Any] = {
                    name: (thread / name).read_text().strip() for name in ("comm", "syscall")
                }
                threads[thread.name] = seen
                if seen["syscall"] != "running":
                    top = int(seen["syscall"].split()[-2], 16)
                    stack = os.pread(memory.fileno(), STACK_BYTES, top)
                    seen["addresses"] = addresses_in(stack, top, edges)
    return {"mappings": mappings, "threads": threads}


def addresses_in(stack: bytes, top: int, code_edges: list[int]) -> dict[int, str]:
    """By their offsets, the words that point to code or further up the stack. An unwinder needs no
    others, and those could hold a secret."""
    words = struct.unpack_from(f"{len(stack) // 8}Q", stack)
    return {
        8 * index: hex(word)
        for index, word in enumerate(words)
        if bisect.bisect(code_edges, word) % 2 or top <= word < top + STACK_BYTES
    }
