//! The table of each library's traced symbols. To trace another call, add a row.

use agent_common::cookie::{ABSENT, shape};
use agent_common::event::direction::{
    DEVICE_TO_DEVICE, DEVICE_TO_HOST, HOST_TO_DEVICE, PEER, UNKNOWN,
};

use super::api::MemoryKind::{self, Device, Managed, PinnedHost};
use super::api::{Api, Effect, ExportVariants, Operation, ReturnProbePolicy};

// A row's operands are the positions, from 0, of up to three arguments that the probe reads.
const NO_OPERANDS: [u8; 3] = [ABSENT; 3];
const ARG_0: [u8; 3] = [0, ABSENT, ABSENT];
const ARGS_0_1: [u8; 3] = [0, 1, ABSENT];

/// The older versions of the `_v2` calls are left out where they are the 32-bit-size ABI, which
/// the driver hands only to programs built before CUDA 3.2. The query calls are left out because
/// some programs make tens of millions a minute.
#[rustfmt::skip]
pub(super) const DRIVER_CALLS: &[Api] = &[
    launch("cuLaunchKernel", shape::LAUNCH, NO_OPERANDS).on_stream(shape::LAUNCH_STREAM),
    launch("cuLaunchCooperativeKernel", shape::LAUNCH, NO_OPERANDS).on_stream(shape::LAUNCH_STREAM),
    launch("cuLaunchKernelEx", shape::LAUNCH_CONFIG, NO_OPERANDS).exported_as(ExportVariants::Ptsz),
    // These deprecated forms are counted without their geometry.
    launch("cuLaunch", shape::HANDLE, ARG_0),
    launch("cuLaunchGrid", shape::HANDLE, ARG_0),
    launch("cuLaunchGridAsync", shape::HANDLE, ARG_0).on_stream(3).exported_as(ExportVariants::None),
    launch("cuLaunchCooperativeKernelMultiDevice", shape::HANDLE, NO_OPERANDS),

    frequent("cuGraphLaunch", Operation::GraphLaunch, shape::HANDLE, ARG_0).on_stream(1),

    // The operands are the destination, the source and the size. Arrays are device memory, and
    // have no address.
    copy("cuMemcpy", UNKNOWN, [0, 1, 2]),
    copy("cuMemcpyAsync", UNKNOWN, [0, 1, 2]).on_stream(3),
    copy("cuMemcpyWithAttributesAsync", UNKNOWN, [0, 1, 2]).on_stream(4),
    copy("cuMemcpyHtoD_v2", HOST_TO_DEVICE, [0, 1, 2]),
    copy("cuMemcpyHtoDAsync_v2", HOST_TO_DEVICE, [0, 1, 2]).on_stream(3),
    copy("cuMemcpyDtoH_v2", DEVICE_TO_HOST, [0, 1, 2]),
    copy("cuMemcpyDtoHAsync_v2", DEVICE_TO_HOST, [0, 1, 2]).on_stream(3),
    copy("cuMemcpyDtoD_v2", DEVICE_TO_DEVICE, [0, 1, 2]),
    copy("cuMemcpyDtoDAsync_v2", DEVICE_TO_DEVICE, [0, 1, 2]).on_stream(3),
    copy("cuMemcpyHtoA_v2", HOST_TO_DEVICE, [ABSENT, 2, 3]),
    copy("cuMemcpyHtoAAsync_v2", HOST_TO_DEVICE, [ABSENT, 2, 3]).on_stream(4),
    copy("cuMemcpyAtoH_v2", DEVICE_TO_HOST, [0, ABSENT, 3]),
    copy("cuMemcpyAtoHAsync_v2", DEVICE_TO_HOST, [0, ABSENT, 3]).on_stream(4),
    copy("cuMemcpyDtoA_v2", DEVICE_TO_DEVICE, [ABSENT, 2, 3]),
    copy("cuMemcpyAtoD_v2", DEVICE_TO_DEVICE, [0, ABSENT, 3]),
    copy("cuMemcpyAtoA_v2", DEVICE_TO_DEVICE, [ABSENT, ABSENT, 4]),
    copy("cuMemcpyPeer", PEER, [0, 2, 4]),
    copy("cuMemcpyPeerAsync", PEER, [0, 2, 4]).on_stream(5),

    copy("cuMemcpy2D_v2", UNKNOWN, ARG_0).shaped(shape::COPY_2D),
    copy("cuMemcpy2DUnaligned_v2", UNKNOWN, ARG_0).shaped(shape::COPY_2D),
    copy("cuMemcpy2DAsync_v2", UNKNOWN, ARG_0).shaped(shape::COPY_2D).on_stream(1),
    copy("cuMemcpy3D_v2", UNKNOWN, ARG_0).shaped(shape::COPY_3D),
    copy("cuMemcpy3DAsync_v2", UNKNOWN, ARG_0).shaped(shape::COPY_3D).on_stream(1),
    copy("cuMemcpy3DPeer", PEER, ARG_0).shaped(shape::COPY_3D),
    copy("cuMemcpy3DPeerAsync", PEER, ARG_0).shaped(shape::COPY_3D).on_stream(1),

    // The operands are the list and its length. CUDA 13's `_v2` forms drop an argument before the
    // stream.
    copy("cuMemcpyBatchAsync", UNKNOWN, [2, 3, ABSENT]).shaped(shape::COPY_BATCH).on_stream(8),
    copy("cuMemcpyBatchAsync_v2", UNKNOWN, [2, 3, ABSENT]).shaped(shape::COPY_BATCH).on_stream(7),
    copy("cuMemcpy3DBatchAsync", UNKNOWN, [1, 0, ABSENT]).shaped(shape::COPY_3D_BATCH).on_stream(4),
    copy("cuMemcpy3DBatchAsync_v2", UNKNOWN, [1, 0, ABSENT]).shaped(shape::COPY_3D_BATCH).on_stream(3),
    copy("cuMemcpy3DWithAttributesAsync", UNKNOWN, ARG_0).shaped(shape::COPY_3D_BATCH).on_stream(2),

    memset("cuMemsetD8_v2"),
    memset("cuMemsetD16_v2"),
    memset("cuMemsetD32_v2"),
    memset("cuMemsetD2D8_v2"),
    memset("cuMemsetD2D16_v2"),
    memset("cuMemsetD2D32_v2"),
    memset("cuMemsetD8Async").on_stream(3),
    memset("cuMemsetD16Async").on_stream(3),
    memset("cuMemsetD32Async").on_stream(3),
    memset("cuMemsetD2D8Async").on_stream(5),
    memset("cuMemsetD2D16Async").on_stream(5),
    memset("cuMemsetD2D32Async").on_stream(5),

    wait("cuCtxSynchronize", NO_OPERANDS),
    wait("cuCtxSynchronize_v2", ARG_0),
    wait("cuStreamSynchronize", NO_OPERANDS).on_stream(0),
    wait("cuEventSynchronize", NO_OPERANDS),

    // For the rows below, the comments on `Effect` say what the operands are.
    allocate("cuMemAlloc_v2", Device, Effect::Allocate, ARGS_0_1),
    allocate("cuMemAllocPitch_v2", Device, Effect::AllocatePitched, [0, 1, 3]).shaped(shape::TWO_OUTPUTS),
    allocate("cuMemAllocManaged", Managed, Effect::Allocate, ARGS_0_1),
    allocate("cuMemAllocHost_v2", PinnedHost, Effect::Allocate, ARGS_0_1),
    allocate("cuMemHostAlloc", PinnedHost, Effect::Allocate, ARGS_0_1),
    allocate("cuMemHostRegister", PinnedHost, Effect::Allocate, ARGS_0_1).shaped(shape::VALUES),
    allocate("cuMemHostRegister_v2", PinnedHost, Effect::Allocate, ARGS_0_1).shaped(shape::VALUES),
    allocate("cuMemAllocAsync", Device, Effect::AllocateFromPool, ARGS_0_1).on_stream(2),
    allocate("cuMemAllocFromPoolAsync", Device, Effect::AllocateFromPool, [0, 1, 2]).on_stream(3),
    allocate("cuMemCreate", Device, Effect::CreatePhysical, [0, 1, 2]).shaped(shape::WITH_PROPERTIES),
    free("cuMemFree_v2", Effect::Free),
    free("cuMemFreeHost", Effect::Free),
    free("cuMemHostUnregister", Effect::Free),
    free("cuMemFreeAsync", Effect::Free).on_stream(1),
    free("cuMemRelease", Effect::ReleasePhysical),
    with_inputs("cuMemMap", Effect::Map, [0, 1, 3]),
    with_inputs("cuMemUnmap", Effect::Unmap, ARGS_0_1),
    with_output("cuMemRetainAllocationHandle", Effect::RetainPhysical, ARG_0),
    with_output("cuMemImportFromShareableHandle", Effect::ImportPhysical, ARG_0),
    with_inputs("cuIpcOpenMemHandle", Effect::ObtainUntrackedMemory, NO_OPERANDS),
    with_inputs("cuIpcOpenMemHandle_v2", Effect::ObtainUntrackedMemory, NO_OPERANDS),
    with_inputs("cuModuleGetGlobal_v2", Effect::ObtainUntrackedMemory, NO_OPERANDS),
    with_inputs("cuLibraryGetGlobal", Effect::ObtainUntrackedMemory, NO_OPERANDS),
    with_inputs("cuExternalMemoryGetMappedBuffer", Effect::ObtainUntrackedMemory, NO_OPERANDS),
    with_output("cuMemPoolCreate", Effect::CreatePool, [0, ABSENT, 1]).shaped(shape::WITH_PROPERTIES),
    with_output("cuDeviceGetDefaultMemPool", Effect::FindPool, ARGS_0_1),
    with_inputs("cuMemPoolDestroy", Effect::DestroyPool, ARG_0),

    with_output("cuDeviceGetUuid", Effect::Uuid, [0, ABSENT, 1]).shaped(shape::UUID),
    with_output("cuDeviceGetUuid_v2", Effect::Uuid, [0, ABSENT, 1]).shaped(shape::UUID),
    with_output("cuDevicePrimaryCtxRetain", Effect::RetainPrimary, ARGS_0_1),
    with_inputs("cuDevicePrimaryCtxRelease", Effect::ReleasePrimary, ARG_0),
    with_inputs("cuDevicePrimaryCtxRelease_v2", Effect::ReleasePrimary, ARG_0),
    with_inputs("cuDevicePrimaryCtxReset", Effect::ResetPrimary, ARG_0),
    with_inputs("cuDevicePrimaryCtxReset_v2", Effect::ResetPrimary, ARG_0),
    with_output("cuCtxCreate_v2", Effect::CreateContext, [0, 2, ABSENT]).shaped(shape::CREATE_CONTEXT),
    with_output("cuCtxCreate_v3", Effect::CreateContext, [0, 4, ABSENT]).shaped(shape::CREATE_CONTEXT),
    with_output("cuCtxCreate_v4", Effect::CreateContext, [0, 3, ABSENT]).shaped(shape::CREATE_CONTEXT),
    with_inputs("cuCtxDestroy_v2", Effect::DestroyContext, ARG_0).shaped(shape::DESTROY_CONTEXT),
    with_output("cuGreenCtxCreate", Effect::CreateContext, [0, 2, ABSENT]),
    with_output("cuCtxFromGreenCtx", Effect::AliasContext, ARGS_0_1),
    with_inputs("cuGreenCtxDestroy", Effect::DestroyContext, ARG_0),
    frequent("cuCtxSetCurrent", Operation::Other, shape::SET_CONTEXT, ARG_0),
    frequent("cuCtxPushCurrent_v2", Operation::Other, shape::PUSH_CONTEXT, ARG_0),
    frequent("cuCtxPopCurrent_v2", Operation::Other, shape::POP_CONTEXT, NO_OPERANDS),
    row("cuInit", Operation::Other, shape::VALUES, NO_OPERANDS),

    with_output("cuStreamCreate", Effect::CreateStream, ARG_0),
    with_output("cuStreamCreateWithPriority", Effect::CreateStream, ARG_0),
    with_output("cuGreenCtxStreamCreate", Effect::CreateStream, ARGS_0_1),
    with_inputs("cuStreamDestroy_v2", Effect::DestroyStream, NO_OPERANDS).on_stream(0).exported_as(ExportVariants::None),
    with_inputs("cuStreamBeginCapture", Effect::BeginCapture, NO_OPERANDS).on_stream(0),
    with_inputs("cuStreamBeginCapture_v2", Effect::BeginCapture, NO_OPERANDS).on_stream(0),
    with_inputs("cuStreamBeginCaptureToGraph", Effect::BeginCapture, NO_OPERANDS).on_stream(0),
    with_inputs("cuStreamEndCapture", Effect::EndCapture, NO_OPERANDS).on_stream(0),
    // A stream that waits for a captured event joins that capture. These calls are frequent, and
    // matter only then.
    event("cuEventRecord", Effect::RecordEvent, ARG_0).on_stream(1),
    event("cuEventRecordWithFlags", Effect::RecordEvent, ARG_0).on_stream(1),
    event("cuStreamWaitEvent", Effect::WaitForEvent, [1, ABSENT, ABSENT]).on_stream(0),
    row("cuGraphInstantiate", Operation::Instantiate, shape::VALUES, NO_OPERANDS),
    row("cuGraphInstantiate_v2", Operation::Instantiate, shape::VALUES, NO_OPERANDS),
    row("cuGraphInstantiateWithFlags", Operation::Instantiate, shape::VALUES, NO_OPERANDS),
    row("cuGraphInstantiateWithParams", Operation::Instantiate, shape::VALUES, NO_OPERANDS).exported_as(ExportVariants::Ptsz),

    load("cuModuleLoad"),
    load("cuModuleLoadData"),
    load("cuModuleLoadDataEx"),
    load("cuModuleLoadFatBinary"),
    load("cuLibraryLoadData"),
    load("cuLibraryLoadFromFile"),
    with_output("cuModuleGetFunction", Effect::NameKernel, [0, 1, 2]).shaped(shape::NAMED),
    with_output("cuLibraryGetKernel", Effect::NameKernel, [0, 1, 2]).shaped(shape::NAMED),
    with_output("cuKernelGetFunction", Effect::AliasKernel, ARGS_0_1),
    with_output("cuLibraryGetModule", Effect::AliasModule, ARGS_0_1),
    with_inputs("cuModuleUnload", Effect::Unload, ARG_0),
    with_inputs("cuLibraryUnload", Effect::Unload, ARG_0),

    with_inputs("cuLinkAddData", Effect::AddToLink, ARG_0),
    with_inputs("cuLinkAddData_v2", Effect::AddToLink, ARG_0),
    with_inputs("cuLinkAddFile", Effect::AddToLink, ARG_0),
    with_inputs("cuLinkAddFile_v2", Effect::AddToLink, ARG_0),
    compile("cuLinkComplete"),
    with_inputs("cuLinkDestroy", Effect::ResetCompilation, ARG_0),
];

#[rustfmt::skip]
pub(super) const NVRTC_CALLS: &[Api] = &[
    with_output("nvrtcCreateProgram", Effect::NameProgram, [0, ABSENT, 2]).shaped(shape::NAMED),
    compile("nvrtcCompileProgram"),
];

#[rustfmt::skip]
pub(super) const NVJITLINK_CALLS: &[Api] = &[
    with_output("nvJitLinkCreate", Effect::ResetCompilation, ARG_0).exported_as(ExportVariants::Versions),
    with_inputs("nvJitLinkAddData", Effect::AddToLink, ARG_0).exported_as(ExportVariants::Versions),
    with_inputs("nvJitLinkAddFile", Effect::AddToLink, ARG_0).exported_as(ExportVariants::Versions),
    compile("nvJitLinkComplete").exported_as(ExportVariants::Versions),
];

/// These have entry probes only, which leave the stack of a rank that hangs intact. `ncclBcast` is
/// left out because it calls `ncclBroadcast`. The rows are attached in this order, so a creation
/// that is seen shows that the operations have their probes.
#[rustfmt::skip]
pub(super) const NCCL_CALLS: &[Api] = &[
    // The number is the position of the communicator.
    collective("ncclAllReduce", 5),
    collective("ncclReduceScatter", 5),
    collective("ncclAllGather", 4),
    collective("ncclAlltoAll", 4),
    collective("ncclBroadcast", 5).with_peer(),
    collective("ncclGather", 5).with_peer(),
    collective("ncclScatter", 5).with_peer(),
    collective("ncclReduce", 6).with_peer(),
    point_to_point("ncclSend", Operation::Send),
    point_to_point("ncclRecv", Operation::Receive),

    destruction("ncclCommDestroy"),
    destruction("ncclCommAbort"),
    creation("ncclCommInitRank"),
    creation("ncclCommInitRankConfig"),
    creation("ncclCommInitRankScalable"),
    creation("ncclCommInitAll"),
    creation("ncclCommSplit"),
    creation("ncclCommShrink"),
    creation("ncclCommGrow"),
];

/// Makes a row with the defaults: it always has a return probe, and has no stream and no effect.
const fn row(symbol: &'static str, operation: Operation, shape: u8, operands: [u8; 3]) -> Api {
    Api {
        symbol,
        // The list of libraries sets this when it joins their tables.
        library: 0,
        variants: ExportVariants::None,
        operation,
        effect: Effect::None,
        returns: ReturnProbePolicy::Always,
        shape,
        direction: UNKNOWN,
        stream: ABSENT,
        operands,
    }
}

/// Makes a row for a call that is so frequent that `--results` decides about its return probe.
const fn frequent(symbol: &'static str, operation: Operation, shape: u8, operands: [u8; 3]) -> Api {
    Api { returns: ReturnProbePolicy::IfResultsWanted, ..row(symbol, operation, shape, operands) }
}

const fn launch(symbol: &'static str, shape: u8, operands: [u8; 3]) -> Api {
    frequent(symbol, Operation::Launch, shape, operands)
}

/// A copy without a stream blocks like a wait, and so always takes a return probe.
const fn copy(symbol: &'static str, direction: u8, operands: [u8; 3]) -> Api {
    Api {
        direction,
        ..row(symbol, Operation::Copy, shape::COPY, operands).exported_as(ExportVariants::Ptds)
    }
}

const fn memset(symbol: &'static str) -> Api {
    frequent(symbol, Operation::Memset, shape::VALUES, NO_OPERANDS)
        .exported_as(ExportVariants::Ptds)
}

/// The operand, if there is one, is the context to wait for.
const fn wait(symbol: &'static str, operands: [u8; 3]) -> Api {
    row(symbol, Operation::Wait, shape::VALUES, operands)
}

/// Makes a row for a call whose operands are all plain input values.
const fn with_inputs(symbol: &'static str, effect: Effect, operands: [u8; 3]) -> Api {
    Api { effect, ..row(symbol, Operation::Other, shape::VALUES, operands) }
}

/// Makes a row for a call whose first operand is a pointer through which it returns a value.
const fn with_output(symbol: &'static str, effect: Effect, operands: [u8; 3]) -> Api {
    with_inputs(symbol, effect, operands).shaped(shape::OUTPUT)
}

const fn allocate(
    symbol: &'static str,
    kind: MemoryKind,
    effect: Effect,
    operands: [u8; 3],
) -> Api {
    Api { operation: Operation::Allocate(kind), ..with_output(symbol, effect, operands) }
}

const fn free(symbol: &'static str, effect: Effect) -> Api {
    Api { operation: Operation::Free, ..with_inputs(symbol, effect, ARG_0) }
}

/// Makes a row for a call whose end is never probed.
const fn event(symbol: &'static str, effect: Effect, operands: [u8; 3]) -> Api {
    Api { returns: ReturnProbePolicy::Never, ..with_inputs(symbol, effect, operands) }
}

/// The operands are the count, the root or the peer, and the communicator.
const fn collective(symbol: &'static str, communicator: u8) -> Api {
    let operands = [2, ABSENT, communicator];
    Api {
        variants: ExportVariants::Config,
        returns: ReturnProbePolicy::Never,
        stream: communicator + 1,
        ..row(symbol, Operation::Collective, shape::COMMUNICATION, operands)
    }
}

const fn point_to_point(symbol: &'static str, operation: Operation) -> Api {
    Api {
        operation,
        operands: [1, 3, 4],
        ..collective(symbol, 4).exported_as(ExportVariants::None)
    }
}

const fn creation(symbol: &'static str) -> Api {
    event(symbol, Effect::CreateCommunicator, NO_OPERANDS).shaped(shape::COMMUNICATOR_CHANGE)
}

const fn destruction(symbol: &'static str) -> Api {
    event(symbol, Effect::DestroyCommunicator, ARG_0).shaped(shape::COMMUNICATOR_CHANGE)
}

const fn load(symbol: &'static str) -> Api {
    row(symbol, Operation::Load, shape::VALUES, NO_OPERANDS)
}

const fn compile(symbol: &'static str) -> Api {
    Api { operation: Operation::Compile, ..with_inputs(symbol, Effect::Compile, ARG_0) }
}

impl Api {
    /// Gives the position of the stream argument. Such a call also has a `_ptsz` export, and such a
    /// copy is asynchronous, and so counts as frequent. A copy to the host is the exception: with
    /// pageable memory it waits for all queued work, and that is how PyTorch's `.cpu()` waits.
    const fn on_stream(self, position: u8) -> Self {
        let is_frequent =
            matches!(self.operation, Operation::Copy) && self.direction != DEVICE_TO_HOST;
        let returns = if is_frequent { ReturnProbePolicy::IfResultsWanted } else { self.returns };
        Self { stream: position, variants: ExportVariants::Ptsz, returns, ..self }
    }

    const fn with_peer(self) -> Self {
        let [count, _, communicator] = self.operands;
        Self { operands: [count, communicator - 1, communicator], ..self }
    }

    const fn exported_as(self, variants: ExportVariants) -> Self {
        Self { variants, ..self }
    }

    /// Sets the [`shape`], which decides how the probe reads the operands.
    const fn shaped(self, shape: u8) -> Self {
        Self { shape, ..self }
    }
}
