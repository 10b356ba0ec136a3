"""Tells the warpwatch agent on this host what the GPU really did.

Nothing here waits for the agent, or raises because it is away.
"""

from ._delivery import Statistics, flush, statistics
from ._pytorch import on_trace_ready, trace_handler
from ._records import (
    record_compilation,
    record_kernel,
    record_memory,
    time_compilation,
    time_kernel,
    time_memory,
)

__all__ = [
    "Statistics",
    "flush",
    "on_trace_ready",
    "record_compilation",
    "record_kernel",
    "record_memory",
    "statistics",
    "time_compilation",
    "time_kernel",
    "time_memory",
    "trace_handler",
]
