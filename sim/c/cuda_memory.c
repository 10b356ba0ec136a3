/* The simulated libcuda's memory. No address that it gives out can be read or written. */
#include "driver.h"

/* An address carries the device memory that it holds in its low bits, and lies above any that a
 * process can map. */
#define SIZE_BITS 40
#define FIRST_ALLOCATION 0x1000
#define PITCH_ALIGNMENT 512

static CUdeviceptr new_address(size_t device_bytes) {
    static uint64_t last = FIRST_ALLOCATION;
    return __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED) << SIZE_BITS | device_bytes;
}

BODY allocate(CUdeviceptr *address, size_t bytes) {
    CUresult result = begin_call();
    if (result) return result;
    if (bytes >> SIZE_BITS || !take_memory(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = new_address(bytes);
    return CUDA_SUCCESS;
}
EXPORT(cuMemAlloc_v2, allocate);

BODY allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                      unsigned element_bytes) {
    *pitch = (width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT;
    return allocate(address, *pitch * height);
}
EXPORT(cuMemAllocPitch_v2, allocate_pitched);

BODY release(CUdeviceptr address) {
    CUresult result = begin_call();
    if (!result) take_memory(-(int64_t)(address & ((1ull << SIZE_BITS) - 1)));
    return result;
}
EXPORT(cuMemFree_v2, release);

#define NEW_ADDRESS GIVE(address, new_address(0))
CALL(EXPORT, cuMemAllocManaged, NEW_ADDRESS, CUdeviceptr *address, size_t bytes, unsigned flags);
CALL(EXPORT, cuMemAllocHost_v2, NEW_ADDRESS, void **address, size_t bytes);
CALL(EXPORT, cuMemHostAlloc, NEW_ADDRESS, void **address, size_t bytes, unsigned flags);
CALL(EXPORT, cuMemFreeHost, begin_call(), void *address);
CALL(EXPORT, cuMemHostRegister, begin_call(), void *address, size_t bytes, unsigned flags);
CALL(EXPORT, cuMemHostRegister_v2, begin_call(), void *address, size_t bytes, unsigned flags);
CALL(EXPORT, cuMemHostUnregister, begin_call(), void *address);

CALL(EXPORT_PTSZ, cuMemAllocAsync, allocate(address, bytes), CUdeviceptr *address, size_t bytes,
     CUstream stream);
CALL(EXPORT_PTSZ, cuMemAllocFromPoolAsync, allocate(address, bytes), CUdeviceptr *address,
     size_t bytes, CUmemoryPool pool, CUstream stream);
CALL(EXPORT_PTSZ, cuMemFreeAsync, release(address), CUdeviceptr address, CUstream stream);
CALL(EXPORT, cuMemPoolCreate, GIVE(pool, new_handle()), CUmemoryPool *pool,
     const CUmemPoolProps *properties);
CALL(EXPORT, cuDeviceGetDefaultMemPool, GIVE(pool, (uintptr_t)0xd000 + 0x100 * device),
     CUmemoryPool *pool, CUdevice device);
CALL(EXPORT, cuMemPoolDestroy, begin_call(), CUmemoryPool pool);

/* The simulated NVML does not see this memory. */
CALL(EXPORT, cuMemAddressReserve, NEW_ADDRESS, CUdeviceptr *address, size_t bytes, size_t alignment,
     CUdeviceptr wanted, unsigned long long flags);
CALL(EXPORT, cuMemCreate, GIVE(handle, new_handle()), CUmemGenericAllocationHandle *handle,
     size_t bytes, const CUmemAllocationProp *properties, unsigned long long flags);
CALL(EXPORT, cuMemRelease, begin_call(), CUmemGenericAllocationHandle handle);
CALL(EXPORT, cuMemImportFromShareableHandle, GIVE(handle, new_handle()),
     CUmemGenericAllocationHandle *handle, void *shared, CUmemAllocationHandleType type);
CALL(EXPORT, cuMemUnmap, begin_call(), CUdeviceptr address, size_t bytes);

static CUmemGenericAllocationHandle last_mapped;
CALL(EXPORT, cuMemMap, (last_mapped = handle, begin_call()), CUdeviceptr address, size_t bytes,
     size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags);
CALL(EXPORT, cuMemRetainAllocationHandle, GIVE(handle, last_mapped),
     CUmemGenericAllocationHandle *handle, void *address);

CALL(EXPORT, cuIpcOpenMemHandle, NEW_ADDRESS, CUdeviceptr *address, CUipcMemHandle handle,
     unsigned flags);
CALL(EXPORT, cuIpcOpenMemHandle_v2, NEW_ADDRESS, CUdeviceptr *address, CUipcMemHandle handle,
     unsigned flags);
CALL(EXPORT, cuModuleGetGlobal_v2, NEW_ADDRESS, CUdeviceptr *address, size_t *bytes,
     CUmodule module, const char *name);
CALL(EXPORT, cuLibraryGetGlobal, NEW_ADDRESS, CUdeviceptr *address, size_t *bytes,
     CUlibrary library, const char *name);
CALL(EXPORT, cuExternalMemoryGetMappedBuffer, NEW_ADDRESS, CUdeviceptr *address,
     CUexternalMemory memory, const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *buffer);
