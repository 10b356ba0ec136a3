//! Classifies each call by its process's driver state, and updates that state. Only a call that
//! succeeded changes it.

use std::time::Duration;

use agent_common::event::{Call, STREAM_PER_THREAD, direction};
use agent_common::ioctl::{self, IoctlCommand};
use warpwatch_model::cuda::{Api, Effect, FIRST_CUSTOM_API, MemoryKind, Operation};
use warpwatch_model::messages::Output;
use warpwatch_model::process::ProcessId;

use super::compilations::Compilations;
use super::contexts::ContextTable;
use super::handle_reads::HandleReads;
use super::interner::{KernelNames, share_of_short_name};
use super::kernel_handles::{KernelHandles, NameBytesByTable};
use super::memory::{AllocationTable, Location};
use super::streams::StreamTable;
use super::tables::TableAccess;
use crate::classified_call::{CallKind, ClassifiedCall, Ordinal};

#[derive(Default)]
pub struct DriverState {
    pub contexts: ContextTable,
    streams: StreamTable,
    pub memory: AllocationTable,
    pub kernels: KernelHandles,
    pub handle_reads: HandleReads,
    compilations: Compilations,
    /// The context whose memory the last call with an effect released.
    pub emptied_context: Option<u64>,
}

impl DriverState {
    /// The state of a process that may have made calls before the probes were attached.
    pub fn partly_seen() -> Self {
        Self {
            memory: AllocationTable::partial(),
            streams: StreamTable::partial(),
            ..Self::default()
        }
    }

    /// Calls were missed, so whatever the earlier ones set up may have changed unseen.
    pub fn forget_what_may_be_stale(&mut self) {
        for effect in [Effect::DestroyContext, Effect::Unload, Effect::CreateContext] {
            self.forget_affected_state(effect);
        }
    }

    /// A child has its parent's handles, and none of its memory.
    pub fn fork(&self) -> Self {
        Self { kernels: self.kernels.clone(), ..Self::default() }
    }

    pub fn has_capture(&self) -> bool {
        self.streams.has_capture()
    }

    pub fn has_recent_capture(&self) -> bool {
        self.streams.has_recent_capture()
    }

    pub fn is_capturing(&self, call: &Call) -> bool {
        self.streams.is_capturing(call)
    }

    pub fn entries(&self) -> usize {
        self.memory.entries() + self.kernels.share_of_entries() + self.handle_reads.entries()
    }

    pub fn share_of_name_bytes(&self, known: &mut NameBytesByTable) -> usize {
        self.kernels.share_of_name_bytes(known)
            + self.handle_reads.share_of_name_bytes()
            + self.compilations.names().map(share_of_short_name).sum::<usize>()
    }

    /// Drops at least a quarter of the entries, and returns how many went.
    pub fn shed_entries(&mut self) -> usize {
        if 2 * self.memory.entries() >= self.entries() {
            self.memory.shed()
        } else {
            self.shed_names()
        }
    }

    /// Drops every name, and returns how many went. The kernels that the process goes on launching
    /// get theirs again from its memory.
    pub fn shed_names(&mut self) -> usize {
        let names = self.kernels.entries()
            + self.handle_reads.entries()
            + self.compilations.names().count();
        self.forget_affected_state(Effect::Unload);
        self.forget_affected_state(Effect::NameProgram);
        names
    }

    /// A stream belongs to the context that it was made in, whichever is current.
    #[inline]
    pub fn device_of(&self, call: &Call) -> Ordinal {
        let has_context_operand = Api::get(call.api)
            .is_some_and(|api| api.operation == Operation::Wait)
            && call.args[0] != 0;
        let is_in_doubt =
            || self.streams.may_have_missed(call.stream) && !self.contexts.may_be_on_one_device();
        self.contexts.device(match self.streams.context(call.stream) {
            _ if has_context_operand => call.args[0],
            Some(context) => context,
            None if is_in_doubt() => return None,
            None => call.context,
        })
    }

    /// When spilled calls were made is not known. Those on a stream that has captured meanwhile are
    /// taken as captured, since work that never ran must not count.
    pub fn classify_spilled(&mut self, call: &Call) -> Option<ClassifiedCall> {
        let Some(api) = Api::get(call.api) else { return self.classify(call) };
        if api.effect == Effect::BeginCapture && call.result == 0 {
            self.streams.note_recent_capture(call.stream);
        }
        let mut classified = self.classify(&Call { stream: 0, ..*call })?;
        classified.device = self.device_of(call);
        if self.streams.has_recently_captured(call.stream)
            && let Some(kind) = kind_when_captured(api)
        {
            classified.kind = kind;
        }
        Some(classified)
    }

    /// Whether it is in doubt if these spilled calls ran. The call with which another stream joined
    /// a capture may have spilled too.
    pub fn may_have_been_captured(&self, call: &Call) -> bool {
        call.stream >= STREAM_PER_THREAD
            && self.streams.has_recent_capture()
            && Api::get(call.api).and_then(kind_when_captured).is_some()
    }

    /// Does what has to wait until the turn's events have been read.
    pub fn end_turn(
        &mut self,
        process: ProcessId,
        now: Duration,
        tables: &mut TableAccess,
        outputs: &mut Vec<Output>,
    ) {
        self.streams.end_turn();
        self.handle_reads.advance(process, &self.kernels, now, tables, outputs);
    }

    /// The names of a launched handle, from its lookup or else from the process's memory.
    #[inline]
    pub fn kernel(&self, handle: u64) -> Option<&KernelNames> {
        self.kernels.get(handle).or_else(|| self.handle_reads.name(handle))
    }

    /// Resolves a call's kind, kernel and device, without applying its effect. The result is `None`
    /// if the event names no traced call.
    #[inline(always)]
    pub fn classify(&self, call: &Call) -> Option<ClassifiedCall> {
        let is_complete = call.flags & Call::INCOMPLETE == 0;
        let mut classified = ClassifiedCall {
            kind: CallKind::Other,
            api: None,
            device: None,
            count: 1,
            was_spilled: false,
            result: call.outcome(),
            duration_ns: call.duration_ns,
            amount: is_complete.then(|| call.amount()),
        };
        let Some(api) = Api::get(call.api) else {
            classified.kind = match call.api {
                ioctl::API => CallKind::Ioctl(IoctlCommand::from_bits(call.stream)),
                api => CallKind::Custom(usize::from(api.checked_sub(FIRST_CUSTOM_API)?)),
            };
            classified.device = self.contexts.device(call.context);
            return Some(classified);
        };
        classified.api = api.is_driver_call().then_some(api);
        classified.device = self.device_of(call);
        if self.streams.is_capturing(call)
            && let Some(kind) = kind_when_captured(api)
        {
            classified.kind = kind;
            return Some(classified);
        }
        classified.kind = match api.operation {
            Operation::Launch => {
                classified.amount = classified.amount.filter(|_| call.flags & Call::GEOMETRY != 0);
                CallKind::Launch(
                    self.kernel(call.launch().handle).map(|kernel| kernel.short.clone()),
                )
            }
            Operation::GraphLaunch => CallKind::GraphLaunch,
            Operation::Copy => self.copy(call, api),
            Operation::Memset => CallKind::Memset,
            Operation::Wait => CallKind::Wait,
            Operation::Allocate(kind) => CallKind::Allocate(kind),
            Operation::Free => CallKind::Free,
            Operation::Instantiate => CallKind::Instantiate,
            Operation::Load => CallKind::Load,
            Operation::Compile => CallKind::Compile(None),
            Operation::Collective | Operation::Send | Operation::Receive | Operation::Other => {
                CallKind::Other
            }
        };
        Some(classified)
    }

    fn copy(&self, call: &Call, api: &Api) -> CallKind {
        let direction = match call.direction {
            direction::UNKNOWN => {
                self.memory.direction(call.copy().source, call.copy().destination)
            }
            known => known,
        };
        // Between devices, even a synchronous copy returns before the data has moved.
        let reaches_host = matches!(
            direction,
            direction::HOST_TO_DEVICE | direction::DEVICE_TO_HOST | direction::HOST_TO_HOST
        );
        CallKind::Copy { direction, blocks_until_done: reaches_host && api.is_synchronous() }
    }

    /// Applies a call's effect. That may tell more about the call, such as where its memory is.
    pub fn apply(
        &mut self,
        effect: Effect,
        call: &Call,
        name: Option<&[u8]>,
        classified: &mut ClassifiedCall,
        tables: &mut TableAccess,
    ) {
        self.emptied_context = None;
        // The first operand is the handle that the call makes, uses or destroys.
        let handle = call.args[0];
        match effect {
            // These take effect even if they fail, or their result is not seen.
            Effect::EndCapture => self.streams.end_capture(call),
            Effect::RecordEvent => self.streams.record_event(call, handle),
            Effect::WaitForEvent => self.streams.wait_for_event(call, handle),
            Effect::AddToLink | Effect::Compile => self.compilations.advance(handle, classified),
            Effect::BeginCapture if classified.error().is_none() => {
                self.streams.begin_capture(call)
            }
            // The call was left by a long jump, or had no place in the probes' maps.
            _ if classified.result.is_none()
                && matches!(classified.kind, CallKind::Allocate(_) | CallKind::Free) =>
            {
                self.forget_affected_state(effect)
            }
            _ if classified.result != Some(0) => {}

            Effect::NameKernel => {
                let [kernel, module, ..] = call.args;
                let name = name.and_then(|name| tables.names.kernel(name, self.kernels.entries()));
                self.kernels.define(kernel, module, name, tables);
                self.handle_reads.note_lookup(kernel);
            }
            Effect::NameProgram => {
                let name = name.and_then(|name| tables.names.program(name));
                self.compilations.begin(handle, name);
            }
            _ if call.flags & Call::INCOMPLETE != 0 => self.forget_affected_state(effect),

            Effect::AliasKernel => {
                let [function, kernel, ..] = call.args;
                self.kernels.alias(function, kernel, tables);
                self.handle_reads.note_lookup(function);
            }
            Effect::AliasModule => {
                let [module, library, ..] = call.args;
                self.kernels.alias_module(module, library, tables);
            }
            Effect::Unload => {
                self.kernels.unload(handle, tables);
                self.handle_reads.forget();
            }
            Effect::ResetCompilation => self.compilations.end(handle),
            Effect::Uuid => {
                let [low_half, high_half, device, ..] = call.args;
                self.contexts.set_uuid(device, [low_half, high_half]);
            }
            Effect::CreateContext => {
                let [context, device, ..] = call.args;
                self.contexts.create(context, device, call);
            }
            Effect::RetainPrimary => {
                let [context, device, ..] = call.args;
                self.contexts.retain_primary(context, device, call);
            }
            Effect::AliasContext => {
                let [context, green_context, ..] = call.args;
                self.contexts.alias(context, green_context);
            }
            Effect::ReleasePrimary | Effect::ResetPrimary => self.release_primary(handle, effect),
            Effect::DestroyContext => {
                self.contexts.destroy(handle);
                self.empty_context(handle);
            }
            Effect::CreateStream => {
                let [stream, green_context, ..] = call.args;
                let context = if green_context == 0 { call.context } else { green_context };
                self.streams.create(stream, context, tables.losses);
            }
            Effect::DestroyStream => self.streams.destroy(call.stream),
            _ => self.apply_to_memory(effect, call, classified, tables),
        }
    }

    fn release_primary(&mut self, device: u64, effect: Effect) {
        if self.contexts.primary(device).is_none() && self.memory.is_partial {
            // The context is older than the agent, so which allocations went with it is not known.
            self.memory.forget();
        }
        let emptied_context = if effect == Effect::ResetPrimary {
            self.contexts.primary(device)
        } else {
            self.contexts.release_primary(device)
        };
        if let Some(context) = emptied_context {
            self.empty_context(context);
        }
    }

    fn apply_to_memory(
        &mut self,
        effect: Effect,
        call: &Call,
        classified: &mut ClassifiedCall,
        tables: &mut TableAccess,
    ) {
        // In a capture, the memory is the graph's, and exists only while that runs.
        if self.streams.is_capturing(call)
            && Api::get(call.api).is_some_and(|api| !api.is_synchronous())
        {
            self.memory.is_partial |= effect != Effect::Free;
            return;
        }
        let kind = match classified.kind {
            CallKind::Allocate(kind) => kind,
            _ => MemoryKind::Device,
        };
        let default_location = Location { kind, device: classified.device };
        if let Some(location) = self.memory.apply(effect, call, default_location, tables) {
            classified.device = location.device.or(classified.device);
            if let CallKind::Allocate(kind) = &mut classified.kind {
                *kind = location.kind;
            }
        }
    }

    fn empty_context(&mut self, context: u64) {
        self.emptied_context = Some(context);
        self.memory.free_context(context);
        self.streams.destroy_context(context);
        self.handle_reads.forget();
    }

    /// A call with this effect succeeded, but its operands are not known. Whatever it may have made
    /// stale is forgotten, so that figures become partial or unknown, and never wrong.
    pub fn forget_affected_state(&mut self, effect: Effect) {
        match effect {
            Effect::Allocate
            | Effect::AllocatePitched
            | Effect::AllocateFromPool
            | Effect::CreatePhysical
            | Effect::Map
            | Effect::ObtainUntrackedMemory => {
                self.memory.is_partial = true;
            }
            Effect::Free | Effect::ReleasePhysical | Effect::Unmap => self.memory.forget(),
            Effect::DestroyContext | Effect::ReleasePrimary | Effect::ResetPrimary => {
                self.memory.forget();
                self.streams.forget();
            }
            Effect::CreateContext | Effect::RetainPrimary => {
                self.contexts.has_missed_a_context = true
            }
            Effect::CreateStream | Effect::DestroyStream | Effect::EndCapture => {
                self.streams.forget()
            }
            Effect::Unload => {
                self.kernels = KernelHandles::default();
                self.handle_reads.forget();
            }
            Effect::NameProgram | Effect::ResetCompilation => {
                self.compilations = Compilations::default()
            }
            _ => {}
        }
    }
}

/// What a call counts as if its stream is capturing, or `None` if a capture does not change that.
#[inline]
fn kind_when_captured(api: &Api) -> Option<CallKind> {
    match api.operation {
        _ if api.is_synchronous() => None,
        Operation::Launch | Operation::GraphLaunch => Some(CallKind::Captured),
        Operation::Copy | Operation::Memset | Operation::Allocate(_) | Operation::Free => {
            Some(CallKind::Other)
        }
        _ => None,
    }
}
