"""Calls the CUDA driver itself, with no framework between."""

from __future__ import annotations

import ctypes
import time
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from . import kernel_handles

KERNEL = "store_one"
# The kernel writes 1 to the address that it is given.
PTX = f"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry {KERNEL}(.param .u64 address)
{{
    .reg .u64 %target;
    .reg .u32 %one;
    ld.param.u64 %target, [address];
    mov.u32 %one, 1;
    st.global.u32 [%target], %one;
    ret;
}}
""".encode()
UNMAPPED_ADDRESS = 8
CUDA_ERROR_NO_DEVICE = 100


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def succeed(symbol: str, *arguments: object) -> None:
    if result := driver()[symbol](*arguments):
        raise RuntimeError(f"{symbol} returned {result}")


def get(symbol: str, *arguments: object) -> c_void_p:
    """For a call whose first argument is its output."""
    output = c_void_p()
    succeed(symbol, byref(output), *arguments)
    return output


def why_no_gpu() -> str:
    try:
        result = driver().cuInit(0)
    except OSError as error:
        return str(error)
    name = "CUDA_ERROR_NO_DEVICE" if result == CUDA_ERROR_NO_DEVICE else f"error {result}"
    return f"cuInit returned {name}" if result else ""


def load() -> None:
    driver()


def launch_nothing(times: int) -> None:
    """Each of these fails, with a GPU or without, and is a launch call all the same."""
    for _ in range(times):
        driver().cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, None, None)


def load_kernel() -> c_void_p:
    succeed("cuInit", 0)
    succeed("cuCtxSetCurrent", get("cuDevicePrimaryCtxRetain", 0))
    return get("cuModuleGetFunction", get("cuModuleLoadData", PTX), KERNEL.encode())


def launch(function: c_void_p, address: int) -> int:
    argument = c_uint64(address)
    parameters = (c_void_p * 1)(ctypes.addressof(argument))
    return int(driver().cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, parameters, None))


def launch_many(times: int) -> None:
    function = load_kernel()
    buffer = get("cuMemAlloc_v2", c_size_t(4))
    for _ in range(times):
        launch(function, buffer.value or 0)
    succeed("cuCtxSynchronize")


def serve_after_illegal_access(requests: int, seconds_between: float) -> list[tuple[str, int]]:
    """Like a server that catches every error and goes on. Returns each call with its result."""
    function, cuda = load_kernel(), driver()
    buffer, on_host = get("cuMemAlloc_v2", c_size_t(4)), c_int()
    results = []

    def request(address: int) -> None:
        results.append(("cuLaunchKernel", launch(function, address)))
        results.append(("cuCtxSynchronize", cuda.cuCtxSynchronize()))
        results.append(("cuMemcpyDtoH", cuda.cuMemcpyDtoH_v2(byref(on_host), buffer, c_size_t(4))))
        results.append(("cuMemAlloc", cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(4))))
        time.sleep(seconds_between)

    valid = buffer.value or 0
    for address in [valid, UNMAPPED_ADDRESS] + [valid] * requests:
        request(address)
    return results


def inspect_handles() -> dict[str, Any]:
    """Reads a handle from each kind of lookup, before its first launch and after it."""
    function = load_kernel()
    library = get("cuLibraryLoadData", PTX, None, None, 0, None, None, 0)
    kernel = get("cuLibraryGetKernel", library, KERNEL.encode())
    handles = {
        "cuModuleGetFunction": function,
        "cuLibraryGetKernel": kernel,
        "cuKernelGetFunction": get("cuKernelGetFunction", kernel),
    }
    buffer, seen = get("cuMemAlloc_v2", c_size_t(4)), {}
    for lookup, handle in handles.items():
        seen[lookup] = kernel_handles.read("self", handle.value or 0, KERNEL)
        launch(handle, buffer.value or 0)
        seen[f"{lookup}, launched"] = kernel_handles.read("self", handle.value or 0, KERNEL)
    return {"name": KERNEL, "handles": seen}


def entry_points_elsewhere(symbols: list[str]) -> dict[str, Any]:
    """Programs get their entry points from cuGetProcAddress. One that is not the address of a
    traced export would pass the probes by."""
    cuda, version = driver(), c_int()
    initialised = cuda.cuInit(0)
    succeed("cuDriverGetVersion", byref(version))
    present = [symbol for symbol in symbols if hasattr(cuda, symbol)]
    exports = {ctypes.cast(cuda[symbol], c_void_p).value for symbol in present}
    asked, elsewhere = 0, []
    for name in sorted({symbol.split("_")[0] for symbol in present}):
        # Flag 2 asks for the twin that uses the per-thread stream.
        for flags in (0, 2):
            entry = c_void_p()
            cuda.cuGetProcAddress_v2(name.encode(), byref(entry), version, c_uint64(flags), None)
            asked += entry.value is not None
            if entry.value is not None and entry.value not in exports:
                elsewhere.append(f"{name} with flags {flags}")
    return {"cuInit": initialised, "asked": asked, "elsewhere": elsewhere}
