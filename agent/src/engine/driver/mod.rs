//! The agent's picture of one process's driver state: contexts, streams, memory and names. It
//! turns each call into a [`Charge`], and only a call that succeeded changes it.

mod compilations;
mod contexts;
mod memory;
mod names;
mod streams;

use agent_common::event::{Call, direction};
use agent_common::ioctl::{self, Command};

use self::compilations::Compilations;
pub use self::contexts::Contexts;
use self::memory::{Location, Memory};
use self::names::{Kernels, NameTable};
use self::streams::Streams;
use super::charge::{Activity, Charge, Ordinal};
use super::losses::{Loss, Losses};
use crate::cuda::{Api, Effect, FIRST_CUSTOM_API, MemoryKind, Operation};

/// Entries in the memory and kernel tables of all processes together, and of one.
const MAX_ENTRIES: usize = 512 * 1024;
const MAX_OWN_ENTRIES: usize = 128 * 1024;

/// What all processes' pictures share.
#[derive(Default)]
pub struct Commons {
    pub losses: Losses,
    pub names: NameTable,
    /// An upper bound between sweeps, which count them anew.
    pub entries: usize,
}

impl Commons {
    /// Claims room for entries in a table that has `own` already.
    fn claim(&mut self, wanted: usize, own: usize) -> bool {
        let has_room = self.entries + wanted <= MAX_ENTRIES && own < MAX_OWN_ENTRIES;
        if has_room {
            self.entries += wanted;
        } else {
            self.losses.add(Loss::DriverTableFull, 1);
        }
        has_room
    }
}

#[derive(Default)]
pub struct Driver {
    pub contexts: Contexts,
    streams: Streams,
    pub memory: Memory,
    pub kernels: Kernels,
    compilations: Compilations,
    /// The context whose memory the last call with an effect released.
    pub emptied: Option<u64>,
}

impl Driver {
    pub fn joined_late() -> Self {
        Self { memory: Memory::partial(), streams: Streams::partial(), ..Self::default() }
    }

    /// Calls were missed. What came before them may be stale, if there was anything.
    pub fn interrupt(&mut self, has_earlier_state: bool) {
        if has_earlier_state {
            [Effect::DestroyContext, Effect::Unload, Effect::CreateContext]
                .into_iter()
                .for_each(|effect| self.lose_track(effect));
        }
        self.memory.is_partial = true;
    }

    /// A child has its parent's handles, and none of its memory.
    pub fn fork(&self) -> Self {
        Self { kernels: self.kernels.clone(), ..Self::default() }
    }

    pub fn has_capture(&self) -> bool {
        self.streams.has_capture()
    }

    pub fn entries(&self) -> usize {
        self.memory.entries() + self.kernels.share_of_entries()
    }

    /// A stream belongs to the context that it was made in, whichever is current.
    #[inline]
    pub fn device_of(&self, call: &Call) -> Ordinal {
        let names_context = Api::get(call.api).is_some_and(|api| api.operation == Operation::Wait)
            && call.args[0] != 0;
        let is_in_doubt =
            || self.streams.may_have_missed(call.stream) && !self.contexts.may_be_on_one_device();
        self.contexts.device(match self.streams.context(call.stream) {
            _ if names_context => call.args[0],
            Some(context) => context,
            None if is_in_doubt() => return None,
            None => call.context,
        })
    }

    /// When these calls were made is not known, so neither is whether their stream was capturing.
    pub fn classify_spilled(&self, like: &Call) -> Option<Charge> {
        if like.api == ioctl::API {
            return self.classify(like);
        }
        let charge = self.classify(&Call { stream: 0, ..*like })?;
        Some(Charge { device: self.device_of(like), ..charge })
    }

    /// What a call comes to, without its effect. `None` if it is no call of ours.
    #[inline(always)]
    pub fn classify(&self, call: &Call) -> Option<Charge> {
        let is_complete = call.flags & Call::INCOMPLETE == 0;
        let mut charge = Charge {
            activity: Activity::Other,
            api: None,
            device: None,
            count: 1,
            was_spilled: false,
            result: call.outcome(),
            duration_ns: call.duration_ns,
            amount: is_complete.then(|| call.amount()),
        };
        let Some(api) = Api::get(call.api) else {
            charge.activity = match call.api {
                ioctl::API => Activity::Ioctl(Command::from_bits(call.stream)),
                api => Activity::Custom(usize::from(api.checked_sub(FIRST_CUSTOM_API)?)),
            };
            charge.device = self.contexts.device(call.context);
            return Some(charge);
        };
        charge.api = api.is_driver_call().then_some(api);
        charge.device = self.device_of(call);
        let is_captured = !api.is_synchronous() && self.streams.is_capturing(call);
        charge.activity = match api.operation {
            Operation::Launch | Operation::GraphLaunch if is_captured => Activity::Captured,
            Operation::Copy | Operation::Memset | Operation::Allocate(_) | Operation::Free
                if is_captured =>
            {
                Activity::Other
            }
            Operation::Launch => {
                charge.amount = charge.amount.filter(|_| call.flags & Call::GEOMETRY != 0);
                Activity::Launch(
                    self.kernels.get(call.launch().handle).map(|kernel| kernel.short.clone()),
                )
            }
            Operation::GraphLaunch => Activity::GraphLaunch,
            Operation::Copy => self.copy(call, api),
            Operation::Memset => Activity::Memset,
            Operation::Wait => Activity::Wait,
            Operation::Allocate(kind) => Activity::Allocate(kind),
            Operation::Free => Activity::Free,
            Operation::Instantiate => Activity::Instantiate,
            Operation::Load => Activity::Load,
            Operation::Compile => Activity::Compile(None),
            Operation::Other => Activity::Other,
        };
        Some(charge)
    }

    fn copy(&self, call: &Call, api: &Api) -> Activity {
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
        Activity::Copy { direction, blocks_until_done: reaches_host && api.is_synchronous() }
    }

    /// Applies a call's effect, which may add to what its charge says.
    pub fn apply(
        &mut self,
        effect: Effect,
        call: &Call,
        name: Option<&[u8]>,
        charge: &mut Charge,
        commons: &mut Commons,
    ) {
        let [first, second, third, ..] = call.args;
        self.emptied = None;
        match effect {
            // These count even if they fail, or their result is not seen.
            Effect::EndCapture => return self.streams.end_capture(call),
            Effect::RecordEvent => return self.streams.record_event(call, first),
            Effect::WaitForEvent => return self.streams.wait_for_event(call, first),
            Effect::AddToLink | Effect::Compile => return self.compilations.advance(first, charge),
            Effect::BeginCapture if charge.error().is_none() => {
                return self.streams.begin_capture(call);
            }
            _ if charge.result != Some(0) => return,
            _ => {}
        }
        let is_complete = call.flags & Call::INCOMPLETE == 0;
        match effect {
            Effect::NameKernel => {
                let name = name.and_then(|name| commons.names.kernel(name, &mut commons.losses));
                self.kernels.define(first, second, name, commons);
            }
            Effect::NameProgram => {
                let name = name.and_then(|name| commons.names.program(name, &mut commons.losses));
                self.compilations.begin(first, name);
            }
            _ if !is_complete => self.lose_track(effect),
            Effect::AliasKernel => self.kernels.alias(first, second, commons),
            Effect::AliasModule => self.kernels.alias_module(first, second, commons),
            Effect::Unload => self.kernels.unload(first, commons),
            Effect::EndCompilation => self.compilations.end(first),
            Effect::Uuid => self.contexts.set_uuid(third, [first, second]),
            Effect::CreateContext => self.contexts.create(first, second, call),
            Effect::RetainPrimary => self.contexts.retain_primary(first, second, call),
            Effect::AliasContext => self.contexts.alias(first, second),
            Effect::ReleasePrimary | Effect::ResetPrimary => {
                if !self.contexts.has_primary(first) && self.memory.is_partial {
                    // It is older than the agent, so which allocations went with it is not known.
                    self.memory.forget();
                }
                if let Some(context) =
                    self.contexts.let_go_of_primary(first, effect == Effect::ResetPrimary)
                {
                    self.empty_context(context);
                }
            }
            Effect::DestroyContext => {
                self.contexts.destroy(first);
                self.empty_context(first);
            }
            Effect::CreateStream => {
                let context = if second == 0 { call.context } else { second };
                self.streams.create(first, context, &mut commons.losses)
            }
            Effect::DestroyStream => self.streams.destroy(call.stream),
            // In a capture, the memory is the graph's, and exists only while that runs.
            _ if self.streams.is_capturing(call)
                && Api::get(call.api).is_some_and(|api| !api.is_synchronous()) =>
            {
                self.memory.is_partial |= effect != Effect::Free;
            }
            _ => {
                let kind = if let Activity::Allocate(kind) = charge.activity {
                    kind
                } else {
                    MemoryKind::Device
                };
                let here = Location { kind, device: charge.device };
                if let Some(location) = self.memory.apply(effect, call, here, commons) {
                    charge.device = location.device.or(charge.device);
                    if let Activity::Allocate(kind) = &mut charge.activity {
                        *kind = location.kind;
                    }
                }
            }
        }
    }

    fn empty_context(&mut self, context: u64) {
        self.emptied = Some(context);
        self.memory.free_context(context);
        self.streams.destroy_context(context);
    }

    /// A call with this effect succeeded, but its operands are not known. Whatever it may have made
    /// stale is forgotten, so that figures become partial or unknown, and never wrong.
    pub fn lose_track(&mut self, effect: Effect) {
        use Effect as E;
        match effect {
            E::Allocate
            | E::AllocatePitched
            | E::AllocateFromPool
            | E::CreatePhysical
            | E::Map
            | E::OpenForeignMemory => {
                self.memory.is_partial = true;
            }
            E::Free | E::ReleasePhysical | E::Unmap => self.memory.forget(),
            E::DestroyContext | E::ReleasePrimary | E::ResetPrimary => {
                self.memory.forget();
                self.streams = Streams::partial();
            }
            E::CreateContext | E::RetainPrimary => self.contexts.missed_one = true,
            E::CreateStream | E::DestroyStream | E::EndCapture => self.streams = Streams::partial(),
            E::Unload => self.kernels = Kernels::default(),
            E::NameProgram | E::EndCompilation => self.compilations = Compilations::default(),
            _ => {}
        }
    }
}
