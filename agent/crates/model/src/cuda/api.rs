//! What a row of the symbol table says about its call.

use agent_common::cookie::{ABSENT, Cookie, shape};

use crate::probes::ResultsMode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MemoryKind {
    Device,
    Managed,
    PinnedHost,
}

impl MemoryKind {
    pub const ALL: [Self; 3] = [Self::Device, Self::Managed, Self::PinnedHost];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Which counters a call adds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Launch,
    GraphLaunch,
    Copy,
    Memset,
    Wait,
    /// Unless its arguments ask for another kind.
    Allocate(MemoryKind),
    Free,
    Instantiate,
    Load,
    Compile,
    /// Only its errors are counted.
    Other,
}

/// How a call changes the agent's picture of its process. The comments give the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// Address, size.
    Allocate,
    /// Address, pitch, height.
    AllocatePitched,
    /// Address, size, pool.
    AllocateFromPool,
    /// Address.
    Free,
    /// Handle, size, properties.
    CreatePhysical,
    /// Handle, as for the next two.
    RetainPhysical,
    ImportPhysical,
    ReleasePhysical,
    /// Address, size, handle.
    Map,
    /// Address, size.
    Unmap,
    OpenForeignMemory,
    /// Pool, nothing, properties.
    CreatePool,
    /// Pool, device.
    FindPool,
    DestroyPool,
    /// The UUID's two halves, device.
    Uuid,
    /// Context, device, as for the next.
    CreateContext,
    RetainPrimary,
    /// Device, as for the next.
    ReleasePrimary,
    ResetPrimary,
    DestroyContext,
    /// Context, the green context that it stands for.
    AliasContext,
    /// Stream, and its context unless that is the current one.
    CreateStream,
    DestroyStream,
    BeginCapture,
    EndCapture,
    /// Event, as for the next.
    RecordEvent,
    WaitForEvent,
    /// Function or kernel, module or library, name.
    NameKernel,
    /// Function, kernel.
    AliasKernel,
    /// Module, library.
    AliasModule,
    /// Module or library.
    Unload,
    /// Program, nothing, name.
    NameProgram,
    /// Program or link, as for the next two.
    AddToLink,
    Compile,
    EndCompilation,
}

/// When a call takes a return probe, which doubles its cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnProbePolicy {
    Always,
    WithResults,
    Never,
}

/// The other names under which a call is exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportVariants {
    None,
    Ptsz,
    Ptds,
    /// nvJitLink has `__NAME_12_0`, `__NAME_12_1` and so on.
    Versions,
}

#[derive(Clone, Copy, Debug)]
pub struct Api {
    pub symbol: &'static str,
    /// The index of its library in the list of traced libraries.
    pub(super) library: usize,
    pub variants: ExportVariants,
    pub operation: Operation,
    pub effect: Effect,
    pub returns: ReturnProbePolicy,
    /// These four are the [`Cookie`]'s.
    pub shape: u8,
    pub direction: u8,
    pub stream: u8,
    pub operands: [u8; 3],
}

impl Api {
    /// The call's name without its version.
    pub fn name(&self) -> &'static str {
        self.symbol.split_once("_v").map_or(self.symbol, |(name, _)| name)
    }

    #[inline]
    pub fn is_synchronous(&self) -> bool {
        self.stream == ABSENT && self.shape != shape::LAUNCH_CONFIG
    }

    /// Whether `--results` decides about its return probe.
    pub fn is_hot(&self) -> bool {
        self.returns == ReturnProbePolicy::WithResults
    }

    pub(super) fn cookie(&self, api: u8, results: ResultsMode) -> Cookie {
        let awaits_return = match self.returns {
            ReturnProbePolicy::Always => results != ResultsMode::None,
            ReturnProbePolicy::WithResults => results == ResultsMode::All,
            ReturnProbePolicy::Never => false,
        };
        let is_stateful = self.effect != Effect::None && self.returns == ReturnProbePolicy::Always;
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let is_sampled = self.returns == ReturnProbePolicy::WithResults && !awaits_return;
        let flags = flag(awaits_return, Cookie::AWAITS_RETURN)
            | flag(is_stateful, Cookie::STATEFUL)
            | flag(is_sampled, Cookie::SAMPLED);
        let Self { shape, direction, stream, operands, .. } = *self;
        Cookie { api, shape, direction, flags, stream, operands }
    }
}

/// The `api` of the first custom metric's events. Lower ones are rows of the symbol table.
pub const FIRST_CUSTOM_API: u8 = 208;
