"""Calls whichever libcuda the loader finds through cuda-bindings, and prints the results."""

import json
import os
import sys

from cuda.bindings import driver as cu

FUNCTION, GRAPH, STREAM = 0xF00, 0xE00, 0xABC
# Except in a launch, the driver reads through a stream handle even when it is not initialised.
LEGACY = cu.CU_STREAM_LEGACY
GEOMETRY = (7, 5, 3, 64, 2, 4, 4096)
HOST = cu.CUmemorytype.CU_MEMORYTYPE_HOST
DEVICE = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE


def filled(struct, **fields):
    for name, value in fields.items():
        setattr(struct, name, value)
    return struct


def launches():
    names = "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes".split()
    config = filled(cu.CUlaunchConfig(), hStream=STREAM, **dict(zip(names, GEOMETRY, strict=True)))
    return [
        cu.cuLaunchKernel(FUNCTION, *GEOMETRY, STREAM, 0, 0),
        cu.cuLaunchCooperativeKernel(FUNCTION, *GEOMETRY, STREAM, 0),
        cu.cuLaunchKernelEx(config, FUNCTION, 0, 0),
        cu.cuGraphLaunch(GRAPH, LEGACY),
    ]


def copies():
    buffer = bytearray(256)
    flat = {"WidthInBytes": 11, "Height": 13, "srcMemoryType": HOST, "dstMemoryType": DEVICE}
    solid = flat | {"Depth": 17, "srcMemoryType": DEVICE, "dstMemoryType": HOST}
    return [
        cu.cuMemcpyHtoD(0x1000, buffer, 101),
        cu.cuMemcpyDtoHAsync(buffer, 0x1000, 102, LEGACY),
        cu.cuMemcpyAsync(0x1000, 0x2000, 103, LEGACY),
        cu.cuMemcpyPeerAsync(0x1000, 0, 0x2000, 0, 104, LEGACY),
        cu.cuMemcpy2DAsync(filled(cu.CUDA_MEMCPY2D(), **flat), LEGACY),
        cu.cuMemcpy3D(filled(cu.CUDA_MEMCPY3D(), **solid)),
        cu.cuMemcpy3DPeer(filled(cu.CUDA_MEMCPY3D_PEER(), **solid)),
    ]


def batches():
    addresses = [cu.CUdeviceptr(0x1000)] * 3
    operation = cu.CUDA_MEMCPY3D_BATCH_OP()
    operation.src.type = cu.CUmemcpy3DOperandType.CU_MEMCPY_OPERAND_TYPE_POINTER
    operation.dst.type = operation.src.type
    filled(operation.extent, width=2, height=3, depth=4)
    attributes = [cu.CUmemcpyAttributes()]
    return [
        cu.cuMemcpyBatchAsync(addresses, addresses, [10, 20, 30], 3, attributes, [0], 1, LEGACY),
        cu.cuMemcpy3DBatchAsync(2, [operation, operation], 0, LEGACY),
    ]


answers = launches() + copies() + (batches() if "--batches" in sys.argv else [])
print(json.dumps({"pid": os.getpid(), "results": [int(answer[0]) for answer in answers]}))
