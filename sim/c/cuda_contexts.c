/* The simulated libcuda's devices, contexts, streams, events and graphs. All are only handles. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

/* The GPU behind an ordinal. Of CUDA_VISIBLE_DEVICES, only a list of digits is understood. */
static int physical(CUdevice device) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && strlen(visible) > 2u * device ? visible[2 * device] - '0' : device;
}

/* Every byte is 0xa0 for the first GPU, 0xa1 for the second, and so on. */
BODY get_uuid(CUuuid *uuid, CUdevice device) {
    CUresult result = begin_call();
    if (!result) memset(uuid, 0xa0 + physical(device), sizeof *uuid);
    return result;
}
EXPORT(cuDeviceGetUuid, get_uuid);
EXPORT(cuDeviceGetUuid_v2, get_uuid);

static uintptr_t context_on(CUdevice device, uintptr_t handle) {
    publish_usage(physical(device));
    return handle;
}

#define NEW_CONTEXT GIVE(context, context_on(device, new_handle()))
CALL(EXPORT, cuDevicePrimaryCtxRetain, GIVE(context, context_on(device, 0xc000 + 0x100 * device)),
     CUcontext *context, CUdevice device);
CALL(EXPORT, cuDevicePrimaryCtxRelease, begin_call(), CUdevice device);
CALL(EXPORT, cuDevicePrimaryCtxRelease_v2, begin_call(), CUdevice device);
CALL(EXPORT, cuDevicePrimaryCtxReset, begin_call(), CUdevice device);
CALL(EXPORT, cuDevicePrimaryCtxReset_v2, begin_call(), CUdevice device);
CALL(EXPORT, cuCtxCreate_v2, NEW_CONTEXT, CUcontext *context, unsigned flags, CUdevice device);
CALL(EXPORT, cuCtxCreate_v3, NEW_CONTEXT, CUcontext *context, CUexecAffinityParam *affinities,
     int count, unsigned flags, CUdevice device);
CALL(EXPORT, cuCtxCreate_v4, NEW_CONTEXT, CUcontext *context, CUctxCreateParams *parameters,
     unsigned flags, CUdevice device);
CALL(EXPORT, cuCtxDestroy_v2, begin_call(), CUcontext context);
CALL(EXPORT, cuGreenCtxCreate, NEW_CONTEXT, CUgreenCtx *context, CUdevResourceDesc resources,
     CUdevice device, unsigned flags);
CALL(EXPORT, cuCtxFromGreenCtx, GIVE(context, (uintptr_t)green + 8), CUcontext *context,
     CUgreenCtx green);
CALL(EXPORT, cuGreenCtxDestroy, begin_call(), CUgreenCtx context);
CALL(EXPORT, cuCtxSetCurrent, begin_call(), CUcontext context);
CALL(EXPORT, cuCtxPushCurrent_v2, begin_call(), CUcontext context);
CALL(EXPORT, cuCtxPopCurrent_v2, begin_call(), CUcontext *context);

#define NEW_STREAM GIVE(stream, new_handle())
CALL(EXPORT, cuStreamCreate, NEW_STREAM, CUstream *stream, unsigned flags);
CALL(EXPORT, cuStreamCreateWithPriority, NEW_STREAM, CUstream *stream, unsigned flags, int priority);
CALL(EXPORT, cuGreenCtxStreamCreate, NEW_STREAM, CUstream *stream, CUgreenCtx context,
     unsigned flags, int priority);
CALL(EXPORT, cuStreamDestroy_v2, begin_call(), CUstream stream);
CALL(EXPORT_PTSZ, cuEventRecord, begin_call(), CUevent event, CUstream stream);
CALL(EXPORT_PTSZ, cuEventRecordWithFlags, begin_call(), CUevent event, CUstream stream,
     unsigned flags);
CALL(EXPORT_PTSZ, cuStreamWaitEvent, begin_call(), CUstream stream, CUevent event, unsigned flags);

CALL(EXPORT_PTSZ, cuStreamBeginCapture, begin_call(), CUstream stream);
CALL(EXPORT_PTSZ, cuStreamBeginCapture_v2, begin_call(), CUstream stream, CUstreamCaptureMode mode);
CALL(EXPORT_PTSZ, cuStreamBeginCaptureToGraph, begin_call(), CUstream stream, CUgraph graph,
     const CUgraphNode *after, const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode);
CALL(EXPORT_PTSZ, cuStreamEndCapture, GIVE(graph, new_handle()), CUstream stream, CUgraph *graph);

#define INSTANTIATE(export, name, ...) \
    CALL(export, name, GIVE(executable, new_handle()), CUgraphExec *executable, CUgraph graph, __VA_ARGS__)
INSTANTIATE(EXPORT, cuGraphInstantiate, CUgraphNode *failed, char *log, size_t size);
INSTANTIATE(EXPORT, cuGraphInstantiate_v2, CUgraphNode *failed, char *log, size_t size);
INSTANTIATE(EXPORT, cuGraphInstantiateWithFlags, unsigned long long flags);
INSTANTIATE(EXPORT_PTSZ, cuGraphInstantiateWithParams, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters);
