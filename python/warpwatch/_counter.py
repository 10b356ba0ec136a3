"""A count that many threads raise."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class _Part:
    count: int = 0


class SharedCounter:
    """Each caller borrows a part of the count, so there are as many parts as callers at once.

    A lock could hang the program: Python stops daemon threads at its exit, and a signal handler
    can raise, both while the lock is held."""

    def __init__(self) -> None:
        self.parts: list[_Part] = []
        self.free_parts: list[_Part] = []

    def add(self, count: int) -> None:
        try:
            part = self.free_parts.pop()
        except IndexError:
            part = _Part()
            self.parts.append(part)
        part.count += count
        self.free_parts.append(part)

    def total(self) -> int:
        return sum(part.count for part in self.parts)
