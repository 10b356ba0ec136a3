"""Apart from the worker, so that a host without Triton fails only Triton's row."""

from typing import Any

import triton
import triton.language as tl


@triton.jit
def double(values: Any, size: tl.constexpr) -> None:
    places = values + tl.program_id(0) * size + tl.arange(0, size)
    tl.store(places, tl.load(places) * 2)
