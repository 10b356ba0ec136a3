"""Compiles and links a good and a broken program, with the NVRTC and nvJitLink that are named."""

import ctypes
import sys

# cuda-bindings uses a library that is loaded already, and not the one installed beside it.
for path in sys.argv[1:]:
    ctypes.CDLL(path)

from cuda.bindings import nvjitlink, nvrtc  # noqa: E402


def compile_program(name, source):
    _, program = nvrtc.nvrtcCreateProgram(source, name, 0, [], [])
    (result,) = nvrtc.nvrtcCompileProgram(program, 0, [])
    ptx = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return None if int(result) else ptx


def links(ptx):
    link = nvjitlink.create(1, ["-arch=sm_90"])
    try:
        nvjitlink.add_data(link, nvjitlink.InputType.PTX, ptx, len(ptx), "input")
        nvjitlink.complete(link)
    except nvjitlink.nvJitLinkError:
        return False
    finally:
        nvjitlink.destroy(link)
    return True


good = compile_program(b"good.cu", b"__global__ void twice(float *x) { *x *= 2; }")
assert compile_program(b"broken.cu", b"__global__ void twice(float *x) { *y *= 2; }") is None
assert links(good)
assert not links(good.replace(b"ret;", b"nonsense;"))
