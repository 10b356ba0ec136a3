//! Describes one traced call: what it counts as, what it changes, and how its probe reads it.

use agent_common::cookie::{ABSENT, Cookie, shape};
use agent_common::event::direction;

use crate::probes::ResultsMode;

/// Where an allocation's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MemoryKind {
    Device,
    /// Unified memory, which the driver moves between the host and the GPUs.
    Managed,
    /// Host memory that is page-locked, so that a GPU can copy it directly.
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
    /// The allocation is of this kind, unless the call's arguments ask for another.
    Allocate(MemoryKind),
    Free,
    /// The call makes a CUDA graph executable.
    Instantiate,
    Load,
    Compile,
    /// One of NCCL's collectives.
    Collective,
    Send,
    Receive,
    /// Only the call's errors are counted.
    Other,
}

/// How a call changes what the agent tracks of its process's allocations, contexts, streams and
/// kernels. Each comment lists the call's operands in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// Allocates memory. The operands are the address and the size.
    Allocate,
    /// Allocates rows of memory. The operands are the address, the pitch and the height.
    AllocatePitched,
    /// Allocates from a pool. The operands are the address, the size and the pool.
    AllocateFromPool,
    /// Frees memory. The operand is the address.
    Free,
    /// Allocates physical memory without an address. The operands are its handle, size and
    /// properties.
    CreatePhysical,
    /// Takes another reference to physical memory. The operand is its handle.
    RetainPhysical,
    /// Imports shared physical memory. The operand is its handle.
    ImportPhysical,
    /// Drops a reference to physical memory. The operand is its handle.
    ReleasePhysical,
    /// Maps physical memory. The operands are the address, the size and the handle.
    Map,
    /// Unmaps physical memory. The operands are the address and the size.
    Unmap,
    /// Gives the process an address of memory that it did not allocate. There are no operands.
    ObtainUntrackedMemory,
    /// Creates a memory pool. The first operand is the pool, and the third is its properties.
    CreatePool,
    /// Returns a device's default pool. The operands are the pool and the device.
    FindPool,
    /// Destroys a memory pool. The operand is the pool.
    DestroyPool,
    /// Returns a device's UUID. The operands are the UUID's two halves and the device.
    Uuid,
    /// Creates a context. The operands are the context and the device.
    CreateContext,
    /// Retains a device's primary context. The operands are the context and the device.
    RetainPrimary,
    /// Releases a device's primary context. The operand is the device.
    ReleasePrimary,
    /// Resets a device's primary context. The operand is the device.
    ResetPrimary,
    /// Destroys a context. The operand is the context.
    DestroyContext,
    /// Gives a green context a second handle. The operands are that handle and the green context.
    AliasContext,
    /// Creates a stream. The operands are the stream, and its context unless that is the current
    /// one.
    CreateStream,
    DestroyStream,
    /// Starts to capture a stream's work into a CUDA graph.
    BeginCapture,
    EndCapture,
    /// Records an event on a stream. The operand is the event.
    RecordEvent,
    /// Makes a stream wait for an event. The operand is the event.
    WaitForEvent,
    /// Looks a kernel up. The operands are the function or kernel, its module or library, and its
    /// name.
    NameKernel,
    /// Gives a kernel a function handle. The operands are the function and the kernel.
    AliasKernel,
    /// Gives a library a module handle. The operands are the module and the library.
    AliasModule,
    /// Unloads kernels. The operand is their module or library.
    Unload,
    /// Creates an NVRTC program. The first operand is the program, and the third is its name.
    NameProgram,
    /// Adds an input to a link. The operand is the link.
    AddToLink,
    /// Compiles a program or completes a link, which is the operand.
    Compile,
    /// Discards what is known of a program or a link, which is the operand.
    ResetCompilation,
    /// Makes a communicator. There are no operands, since an argument may be the secret unique id.
    CreateCommunicator,
    /// Destroys or aborts a communicator, which is the operand.
    DestroyCommunicator,
}

/// When a call's end is probed, by an exit probe or a return probe. That doubles its cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnProbePolicy {
    Always,
    /// The call is frequent, so `--results` decides.
    IfResultsWanted,
    Never,
}

/// The other names under which a call is exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportVariants {
    None,
    /// `NAME_ptsz` takes stream 0 to mean the calling thread's own default stream.
    Ptsz,
    /// `NAME_ptds` has no stream argument, and uses the calling thread's own default stream.
    Ptds,
    /// nvJitLink has `__NAME_12_0`, `__NAME_12_1` and so on.
    Versions,
    /// NCCL's `NAMEConfig` takes one more argument at the end, and does not call `NAME`.
    Config,
}

/// One traced function, which is one row of the symbol table.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    pub symbol: &'static str,
    /// The index of the call's library in the list of traced libraries.
    pub(super) library: usize,
    pub variants: ExportVariants,
    pub operation: Operation,
    pub effect: Effect,
    pub returns: ReturnProbePolicy,
    /// How the probe reads the arguments. The [`Cookie`] passes this and the fields below to the
    /// probe.
    pub shape: u8,
    /// A copy's direction, if the symbol alone decides it.
    pub direction: u8,
    /// The position of the stream argument, or [`ABSENT`].
    pub stream: u8,
    /// The positions of the arguments that the probe reads, with the meanings that `shape` gives
    /// them.
    pub operands: [u8; 3],
}

impl Api {
    /// The call's name without its version.
    pub fn name(&self) -> &'static str {
        self.symbol.split_once("_v").map_or(self.symbol, |(name, _)| name)
    }

    /// Whether the call takes no stream, neither as an argument nor in a launch configuration.
    #[inline]
    pub fn is_synchronous(&self) -> bool {
        self.stream == ABSENT && self.shape != shape::LAUNCH_CONFIG
    }

    /// Whether the call's time counts as waiting for the GPU. An asynchronous copy to the host takes
    /// no time at all unless it waits.
    #[inline]
    pub fn is_timed_as_wait(&self) -> bool {
        self.operation == Operation::Wait
            || (self.direction == direction::DEVICE_TO_HOST && !self.is_synchronous())
    }

    /// Whether the call is so frequent that `--results` decides about its return probe.
    pub fn is_hot(&self) -> bool {
        self.returns == ReturnProbePolicy::IfResultsWanted
    }

    /// Whether the call may take long, so that its end is probed even in a hot thread.
    pub fn can_block(&self) -> bool {
        self.returns == ReturnProbePolicy::Always
    }

    /// Whether the call launches, copies or waits, or is as frequent as those. A process that the
    /// scope leaves out has no probe on these.
    pub fn is_on_hot_path(&self) -> bool {
        !self.can_block() || matches!(self.operation, Operation::Copy | Operation::Wait)
    }

    /// Whether the call gives the GPU work, and so can show that a process makes progress.
    pub fn submits_work(&self) -> bool {
        use Operation::{Copy, GraphLaunch, Launch, Memset};
        matches!(self.operation, Launch | GraphLaunch | Copy | Memset)
    }

    /// Whether the overhead budget may take the call's probes off. Without every context switch,
    /// other calls would count on the wrong GPU, and ranks are compared by exact counts.
    pub fn can_be_sampled(&self) -> bool {
        self.is_on_hot_path() && self.shape < shape::SET_CONTEXT && !self.is_nccl_call()
    }

    #[inline]
    pub fn is_nccl_call(&self) -> bool {
        matches!(self.shape, shape::COMMUNICATION | shape::COMMUNICATOR_CHANGE)
    }

    /// Whether one of NCCL's operations has a root or a peer.
    pub fn has_peer(&self) -> bool {
        self.shape == shape::COMMUNICATION && self.operands[1] != ABSENT
    }

    pub(super) fn cookie(&self, api: u8, results: ResultsMode) -> Cookie {
        let awaits_return = match self.returns {
            ReturnProbePolicy::Always => results != ResultsMode::None,
            ReturnProbePolicy::IfResultsWanted => results == ResultsMode::All,
            ReturnProbePolicy::Never => false,
        };
        // One of NCCL's calls that spills ends its process's counts for good.
        let is_stateful = (self.effect != Effect::None && self.can_block()) || self.is_nccl_call();
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let is_sampled = self.returns == ReturnProbePolicy::IfResultsWanted && !awaits_return;
        // An event that is recorded changes nothing until a stream waits for it.
        let is_ordered = !matches!(self.effect, Effect::None | Effect::RecordEvent);
        let flags = flag(is_ordered, Cookie::ORDERED)
            | flag(awaits_return, Cookie::AWAITS_RETURN)
            | flag(is_stateful, Cookie::STATEFUL)
            | flag(is_sampled, Cookie::SAMPLED);
        let Self { shape, direction, stream, operands, .. } = *self;
        let cookie = Cookie { api, shape, direction, flags, stream, operands, ..Cookie::PLAIN };
        if shape == shape::COMMUNICATION { cookie.for_communication(operands[0]) } else { cookie }
    }
}

/// The `api` of the first custom metric's events. Lower ones are rows of the symbol table.
pub const FIRST_CUSTOM_API: u8 = 208;
