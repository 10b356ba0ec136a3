//! The traced symbols of each library. Tracing another call is one more row.

use agent_common::cookie::{ABSENT, shape};
use agent_common::event::direction::{
    DEVICE_TO_DEVICE, DEVICE_TO_HOST, HOST_TO_DEVICE, PEER, UNKNOWN,
};

use super::api::MemoryKind::{self, Device, Managed, PinnedHost};
use super::api::{Api, Effect, ExportVariants, Operation, ReturnProbePolicy};

const NONE: [u8; 3] = [ABSENT; 3];
const FIRST: [u8; 3] = [0, ABSENT, ABSENT];
const FIRST_TWO: [u8; 3] = [0, 1, ABSENT];

/// The unsuffixed twins of the `_v2` calls are left out where they are the 32-bit-size ABI, which
/// the driver hands only to programs built before CUDA 3.2. The query calls are left out because
/// some programs make tens of millions a minute.
#[rustfmt::skip]
pub(super) const DRIVER_CALLS: &[Api] = &[
    launch("cuLaunchKernel", shape::LAUNCH, NONE).on_stream(shape::LAUNCH_STREAM),
    launch("cuLaunchCooperativeKernel", shape::LAUNCH, NONE).on_stream(shape::LAUNCH_STREAM),
    launch("cuLaunchKernelEx", shape::LAUNCH_CONFIG, NONE).with(ExportVariants::Ptsz),
    // Deprecated forms, counted without their geometry.
    launch("cuLaunch", shape::HANDLE, FIRST),
    launch("cuLaunchGrid", shape::HANDLE, FIRST),
    launch("cuLaunchGridAsync", shape::HANDLE, FIRST).on_stream(3).with(ExportVariants::None),
    launch("cuLaunchCooperativeKernelMultiDevice", shape::HANDLE, NONE),

    hot("cuGraphLaunch", Operation::GraphLaunch, shape::HANDLE, FIRST).on_stream(1),

    // Operands: destination, source, size. Arrays are device memory, and have no address.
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

    copy("cuMemcpy2D_v2", UNKNOWN, FIRST).shaped(shape::COPY_2D),
    copy("cuMemcpy2DUnaligned_v2", UNKNOWN, FIRST).shaped(shape::COPY_2D),
    copy("cuMemcpy2DAsync_v2", UNKNOWN, FIRST).shaped(shape::COPY_2D).on_stream(1),
    copy("cuMemcpy3D_v2", UNKNOWN, FIRST).shaped(shape::COPY_3D),
    copy("cuMemcpy3DAsync_v2", UNKNOWN, FIRST).shaped(shape::COPY_3D).on_stream(1),
    copy("cuMemcpy3DPeer", PEER, FIRST).shaped(shape::COPY_3D),
    copy("cuMemcpy3DPeerAsync", PEER, FIRST).shaped(shape::COPY_3D).on_stream(1),

    // Operands: list, length. CUDA 13's `_v2` forms drop an argument before the stream.
    copy("cuMemcpyBatchAsync", UNKNOWN, [2, 3, ABSENT]).shaped(shape::COPY_BATCH).on_stream(8),
    copy("cuMemcpyBatchAsync_v2", UNKNOWN, [2, 3, ABSENT]).shaped(shape::COPY_BATCH).on_stream(7),
    copy("cuMemcpy3DBatchAsync", UNKNOWN, [1, 0, ABSENT]).shaped(shape::COPY_3D_BATCH).on_stream(4),
    copy("cuMemcpy3DBatchAsync_v2", UNKNOWN, [1, 0, ABSENT]).shaped(shape::COPY_3D_BATCH).on_stream(3),
    copy("cuMemcpy3DWithAttributesAsync", UNKNOWN, FIRST).shaped(shape::COPY_3D_BATCH).on_stream(2),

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

    wait("cuCtxSynchronize", NONE),
    wait("cuCtxSynchronize_v2", FIRST),
    wait("cuStreamSynchronize", NONE).on_stream(0),
    wait("cuEventSynchronize", NONE),

    // The operands of the rows below are given with their effects.
    allocate("cuMemAlloc_v2", Device, Effect::Allocate, FIRST_TWO),
    allocate("cuMemAllocPitch_v2", Device, Effect::AllocatePitched, [0, 1, 3]).shaped(shape::TWO_OUTPUTS),
    allocate("cuMemAllocManaged", Managed, Effect::Allocate, FIRST_TWO),
    allocate("cuMemAllocHost_v2", PinnedHost, Effect::Allocate, FIRST_TWO),
    allocate("cuMemHostAlloc", PinnedHost, Effect::Allocate, FIRST_TWO),
    allocate("cuMemHostRegister", PinnedHost, Effect::Allocate, FIRST_TWO).shaped(shape::VALUES),
    allocate("cuMemHostRegister_v2", PinnedHost, Effect::Allocate, FIRST_TWO).shaped(shape::VALUES),
    allocate("cuMemAllocAsync", Device, Effect::AllocateFromPool, FIRST_TWO).on_stream(2),
    allocate("cuMemAllocFromPoolAsync", Device, Effect::AllocateFromPool, [0, 1, 2]).on_stream(3),
    allocate("cuMemCreate", Device, Effect::CreatePhysical, [0, 1, 2]).shaped(shape::WITH_PROPERTIES),
    free("cuMemFree_v2", Effect::Free),
    free("cuMemFreeHost", Effect::Free),
    free("cuMemHostUnregister", Effect::Free),
    free("cuMemFreeAsync", Effect::Free).on_stream(1),
    free("cuMemRelease", Effect::ReleasePhysical),
    takes("cuMemMap", Effect::Map, [0, 1, 3]),
    takes("cuMemUnmap", Effect::Unmap, FIRST_TWO),
    gives("cuMemRetainAllocationHandle", Effect::RetainPhysical, FIRST),
    gives("cuMemImportFromShareableHandle", Effect::ImportPhysical, FIRST),
    takes("cuIpcOpenMemHandle", Effect::OpenForeignMemory, NONE),
    takes("cuIpcOpenMemHandle_v2", Effect::OpenForeignMemory, NONE),
    takes("cuModuleGetGlobal_v2", Effect::OpenForeignMemory, NONE),
    takes("cuLibraryGetGlobal", Effect::OpenForeignMemory, NONE),
    takes("cuExternalMemoryGetMappedBuffer", Effect::OpenForeignMemory, NONE),
    gives("cuMemPoolCreate", Effect::CreatePool, [0, ABSENT, 1]).shaped(shape::WITH_PROPERTIES),
    gives("cuDeviceGetDefaultMemPool", Effect::FindPool, FIRST_TWO),
    takes("cuMemPoolDestroy", Effect::DestroyPool, FIRST),

    gives("cuDeviceGetUuid", Effect::Uuid, [0, ABSENT, 1]).shaped(shape::UUID),
    gives("cuDeviceGetUuid_v2", Effect::Uuid, [0, ABSENT, 1]).shaped(shape::UUID),
    gives("cuDevicePrimaryCtxRetain", Effect::RetainPrimary, FIRST_TWO),
    takes("cuDevicePrimaryCtxRelease", Effect::ReleasePrimary, FIRST),
    takes("cuDevicePrimaryCtxRelease_v2", Effect::ReleasePrimary, FIRST),
    takes("cuDevicePrimaryCtxReset", Effect::ResetPrimary, FIRST),
    takes("cuDevicePrimaryCtxReset_v2", Effect::ResetPrimary, FIRST),
    gives("cuCtxCreate_v2", Effect::CreateContext, [0, 2, ABSENT]).shaped(shape::CREATE_CONTEXT),
    gives("cuCtxCreate_v3", Effect::CreateContext, [0, 4, ABSENT]).shaped(shape::CREATE_CONTEXT),
    gives("cuCtxCreate_v4", Effect::CreateContext, [0, 3, ABSENT]).shaped(shape::CREATE_CONTEXT),
    takes("cuCtxDestroy_v2", Effect::DestroyContext, FIRST).shaped(shape::DESTROY_CONTEXT),
    gives("cuGreenCtxCreate", Effect::CreateContext, [0, 2, ABSENT]),
    gives("cuCtxFromGreenCtx", Effect::AliasContext, FIRST_TWO),
    takes("cuGreenCtxDestroy", Effect::DestroyContext, FIRST),
    hot("cuCtxSetCurrent", Operation::Other, shape::SET_CONTEXT, FIRST),
    hot("cuCtxPushCurrent_v2", Operation::Other, shape::PUSH_CONTEXT, FIRST),
    hot("cuCtxPopCurrent_v2", Operation::Other, shape::POP_CONTEXT, NONE),
    row("cuInit", Operation::Other, shape::VALUES, NONE),

    gives("cuStreamCreate", Effect::CreateStream, FIRST),
    gives("cuStreamCreateWithPriority", Effect::CreateStream, FIRST),
    gives("cuGreenCtxStreamCreate", Effect::CreateStream, FIRST_TWO),
    takes("cuStreamDestroy_v2", Effect::DestroyStream, NONE).on_stream(0).with(ExportVariants::None),
    takes("cuStreamBeginCapture", Effect::BeginCapture, NONE).on_stream(0),
    takes("cuStreamBeginCapture_v2", Effect::BeginCapture, NONE).on_stream(0),
    takes("cuStreamBeginCaptureToGraph", Effect::BeginCapture, NONE).on_stream(0),
    takes("cuStreamEndCapture", Effect::EndCapture, NONE).on_stream(0),
    // Events draw other streams into a capture. These calls are frequent, and matter only then.
    event("cuEventRecord", Effect::RecordEvent, FIRST).on_stream(1),
    event("cuEventRecordWithFlags", Effect::RecordEvent, FIRST).on_stream(1),
    event("cuStreamWaitEvent", Effect::WaitForEvent, [1, ABSENT, ABSENT]).on_stream(0),
    row("cuGraphInstantiate", Operation::Instantiate, shape::VALUES, NONE),
    row("cuGraphInstantiate_v2", Operation::Instantiate, shape::VALUES, NONE),
    row("cuGraphInstantiateWithFlags", Operation::Instantiate, shape::VALUES, NONE),
    row("cuGraphInstantiateWithParams", Operation::Instantiate, shape::VALUES, NONE).with(ExportVariants::Ptsz),

    load("cuModuleLoad"),
    load("cuModuleLoadData"),
    load("cuModuleLoadDataEx"),
    load("cuModuleLoadFatBinary"),
    load("cuLibraryLoadData"),
    load("cuLibraryLoadFromFile"),
    gives("cuModuleGetFunction", Effect::NameKernel, [0, 1, 2]).shaped(shape::NAMED),
    gives("cuLibraryGetKernel", Effect::NameKernel, [0, 1, 2]).shaped(shape::NAMED),
    gives("cuKernelGetFunction", Effect::AliasKernel, FIRST_TWO),
    gives("cuLibraryGetModule", Effect::AliasModule, FIRST_TWO),
    takes("cuModuleUnload", Effect::Unload, FIRST),
    takes("cuLibraryUnload", Effect::Unload, FIRST),

    takes("cuLinkAddData", Effect::AddToLink, FIRST),
    takes("cuLinkAddData_v2", Effect::AddToLink, FIRST),
    takes("cuLinkAddFile", Effect::AddToLink, FIRST),
    takes("cuLinkAddFile_v2", Effect::AddToLink, FIRST),
    compile("cuLinkComplete"),
    takes("cuLinkDestroy", Effect::EndCompilation, FIRST),
];

#[rustfmt::skip]
pub(super) const NVRTC_CALLS: &[Api] = &[
    gives("nvrtcCreateProgram", Effect::NameProgram, [0, ABSENT, 2]).shaped(shape::NAMED),
    compile("nvrtcCompileProgram"),
];

#[rustfmt::skip]
pub(super) const NVJITLINK_CALLS: &[Api] = &[
    gives("nvJitLinkCreate", Effect::EndCompilation, FIRST).with(ExportVariants::Versions),
    takes("nvJitLinkAddData", Effect::AddToLink, FIRST).with(ExportVariants::Versions),
    takes("nvJitLinkAddFile", Effect::AddToLink, FIRST).with(ExportVariants::Versions),
    compile("nvJitLinkComplete").with(ExportVariants::Versions),
];

const fn row(symbol: &'static str, operation: Operation, shape: u8, operands: [u8; 3]) -> Api {
    Api {
        symbol,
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

const fn hot(symbol: &'static str, operation: Operation, shape: u8, operands: [u8; 3]) -> Api {
    Api { returns: ReturnProbePolicy::WithResults, ..row(symbol, operation, shape, operands) }
}

const fn launch(symbol: &'static str, shape: u8, operands: [u8; 3]) -> Api {
    hot(symbol, Operation::Launch, shape, operands)
}

/// Without a stream it is a wait too, and so always takes a return probe.
const fn copy(symbol: &'static str, direction: u8, operands: [u8; 3]) -> Api {
    Api {
        direction,
        ..row(symbol, Operation::Copy, shape::COPY, operands).with(ExportVariants::Ptds)
    }
}

const fn memset(symbol: &'static str) -> Api {
    hot(symbol, Operation::Memset, shape::VALUES, NONE).with(ExportVariants::Ptds)
}

/// The operand, if there is one, is the context to wait for.
const fn wait(symbol: &'static str, operands: [u8; 3]) -> Api {
    row(symbol, Operation::Wait, shape::VALUES, operands)
}

const fn takes(symbol: &'static str, effect: Effect, operands: [u8; 3]) -> Api {
    Api { effect, ..row(symbol, Operation::Other, shape::VALUES, operands) }
}

/// The first operand is an output.
const fn gives(symbol: &'static str, effect: Effect, operands: [u8; 3]) -> Api {
    takes(symbol, effect, operands).shaped(shape::OUTPUT)
}

const fn allocate(
    symbol: &'static str,
    kind: MemoryKind,
    effect: Effect,
    operands: [u8; 3],
) -> Api {
    Api { operation: Operation::Allocate(kind), ..gives(symbol, effect, operands) }
}

const fn free(symbol: &'static str, effect: Effect) -> Api {
    Api { operation: Operation::Free, ..takes(symbol, effect, FIRST) }
}

const fn event(symbol: &'static str, effect: Effect, operands: [u8; 3]) -> Api {
    Api { returns: ReturnProbePolicy::Never, ..takes(symbol, effect, operands) }
}

const fn load(symbol: &'static str) -> Api {
    row(symbol, Operation::Load, shape::VALUES, NONE)
}

const fn compile(symbol: &'static str) -> Api {
    Api { operation: Operation::Compile, ..takes(symbol, Effect::Compile, FIRST) }
}

impl Api {
    const fn on_stream(self, position: u8) -> Self {
        let is_copy = matches!(self.operation, Operation::Copy);
        let returns = if is_copy { ReturnProbePolicy::WithResults } else { self.returns };
        Self { stream: position, variants: ExportVariants::Ptsz, returns, ..self }
    }

    const fn with(self, variants: ExportVariants) -> Self {
        Self { variants, ..self }
    }

    const fn shaped(self, shape: u8) -> Self {
        Self { shape, ..self }
    }
}
