//! Follows the calls that found no memory or lost their context, from the ring's event until it is
//! known whose they were, and whether a retry has made up for them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use agent_common::event::Call;
use rustc_hash::FxHashMap;
use warpwatch_model::cuda::{self, Api, Effect, MemoryKind};
use warpwatch_model::losses::{Loss, Losses};
use warpwatch_model::process::ProcessId;

use super::holders::holders;
use super::open_failure::{OpenFailure, ReturnedCall, Shortage, makes_a_context};
use super::polls::RecentPolls;
use super::retries::FailedTries;
use crate::classified_call::{CallKind, ClassifiedCall, Ordinal};
use crate::driver::contexts::ordinal;
use crate::fairness::{self, Holding};
use crate::processes::table::ProcessTable;

/// In one turn, one process and all processes together cause at most this many walks of the table.
/// A failure beyond that gets the figures from the end of the turn.
const MAX_WALKS_OF_A_PROCESS: u32 = 4;
const MAX_WALKS: u32 = 256;
const MAX_OPEN: usize = 1024;

/// Whether a call with this result may be an incident.
#[inline(always)]
pub fn is_grave(result: Option<i32>) -> bool {
    result.is_some_and(|code| {
        code != 0 && (code == cuda::OUT_OF_MEMORY || cuda::fatal_error_cause(code).is_some())
    })
}

/// A process, and the device that had no memory for it. A fatal error has no device here.
type Place = (ProcessId, Ordinal);

fn places_of(id: ProcessId) -> RangeInclusive<Place> {
    (id, None)..=(id, Some(u8::MAX))
}

fn may_be_one_device(one: Ordinal, other: Ordinal) -> bool {
    one.zip(other).is_none_or(|(one, other)| one == other)
}

#[derive(Default)]
pub struct FailedCalls {
    out_of_memory: BTreeMap<Place, OpenFailure>,
    fatal: BTreeMap<Place, OpenFailure>,
    /// How many walks each process has caused in this turn, and their sum.
    walks: FxHashMap<ProcessId, u32>,
    all_walks: u32,
}

impl FailedCalls {
    pub fn is_empty(&self) -> bool {
        self.out_of_memory.is_empty() && self.fatal.is_empty()
    }

    /// Takes a grave error, or any call of a process that awaits a retry. The process's activity
    /// has had the call already, and its driver state has not.
    #[cold]
    pub fn note(
        &mut self,
        id: ProcessId,
        (event, call): (&Call, &ClassifiedCall),
        processes: &mut ProcessTable,
        now: Duration,
    ) {
        let (Some(api), Some(code)) = (call.api, call.result) else { return };
        let Some(process) = processes.get(id).filter(|_| id.pid != 0) else { return };
        let returned_at = Duration::from_nanos(event.time_ns.saturating_add(event.duration_ns));
        let has_operands = !call.was_spilled && event.flags & Call::INCOMPLETE == 0;
        let outcome = ReturnedCall {
            code,
            at: if call.was_spilled { now } else { returned_at },
            device: match makes_a_context(api) {
                true => ordinal(event.args[1]).filter(|_| has_operands),
                false => call.device,
            },
        };
        let is_allocation = matches!(call.kind, CallKind::Allocate(_));
        let has_size = is_allocation && !call.was_spilled && api.effect != Effect::AllocatePitched;
        let bytes = has_size.then_some(event.args[1]);
        let is_host_memory = call.kind == CallKind::Allocate(MemoryKind::PinnedHost);
        let device = outcome.device.filter(|_| !is_host_memory);

        if code == 0 {
            self.note_success((id, device), api, call, bytes, outcome.at);
        } else if code != cuda::OUT_OF_MEMORY {
            // Every call fails after the first, and those are no further incidents.
            let errors = process.activity.failures.fatal.as_ref();
            if is_grave(call.result) && errors.is_some_and(|errors| errors.count == call.count) {
                let new = || OpenFailure::new(process, api, outcome, now);
                let failure = self.fatal.entry((id, None)).or_insert_with(new);
                failure.count += 1;
                failure.last_at = outcome.at;
            }
        } else if let Some((_, OpenFailure { shortage: Some(shortage), count, last_at, .. })) =
            (self.out_of_memory.range_mut(places_of(id)))
                .find(|((_, failed_on), _)| may_be_one_device(*failed_on, device))
        {
            shortage.tries.note_failure(bytes, call.count, outcome.at);
            *count += call.count;
            *last_at = outcome.at.max(*last_at);
        } else {
            let mut failure = OpenFailure::new(process, api, outcome, now);
            let is_in_order = !call.was_spilled && self.may_walk(id);
            failure.count = call.count;
            failure.shortage = Some(Shortage {
                requested_bytes: bytes,
                is_host_memory,
                is_allocation,
                tries: FailedTries::new(bytes, call.count, outcome.at),
                holders: is_in_order.then(|| holders(processes, id, failure.gpu)),
                is_late: !is_in_order,
                polls: None,
            });
            self.out_of_memory.insert((id, device), failure);
        }
        if let Some(process) = processes.get_mut(id) {
            process.awaits_retry = self.out_of_memory.range(places_of(id)).next().is_some();
        }
    }

    fn note_success(
        &mut self,
        (id, device): Place,
        api: &Api,
        call: &ClassifiedCall,
        bytes: Option<u64>,
        at: Duration,
    ) {
        let made_up_for =
            self.out_of_memory.extract_if(places_of(id), |(_, failed_on), failure| {
                let Some(shortage) = &mut failure.shortage else { return false };
                // A free's current context does not say which device the memory was on.
                if call.kind == CallKind::Free || api.effect == Effect::Unmap {
                    shortage.tries.note_free();
                    return false;
                }
                let is_retry = match call.kind {
                    CallKind::Allocate(kind) if shortage.is_allocation => {
                        (kind == MemoryKind::PinnedHost) == shortage.is_host_memory
                    }
                    _ => api.name() == failure.api.name(),
                };
                is_retry
                    && may_be_one_device(*failed_on, device)
                    && shortage.tries.is_made_up_for_by(bytes, at)
            });
        made_up_for.for_each(drop);
    }

    fn may_walk(&mut self, id: ProcessId) -> bool {
        let own = self.walks.entry(id).or_default();
        let may_walk = *own < MAX_WALKS_OF_A_PROCESS && self.all_walks < MAX_WALKS;
        if may_walk {
            *own += 1;
            self.all_walks += 1;
        }
        may_walk
    }

    /// Takes in what the turn has brought. This has to come before exited processes are removed.
    pub fn end_turn(&mut self, processes: &ProcessTable, polls: &RecentPolls, losses: &mut Losses) {
        self.walks.clear();
        self.all_walks = 0;
        for open in [&mut self.out_of_memory, &mut self.fatal] {
            if open.len() > MAX_OPEN {
                let all = open.iter();
                let all =
                    all.map(|(place, one)| Holding { owner: one.owner, amount: 1, item: *place });
                for place in fairness::excess(all, MAX_OPEN) {
                    open.remove(&place);
                    losses.add(Loss::IncidentDropped, 1);
                }
            }
            for failure in open.values_mut() {
                if let Some(process) = processes.get(failure.process) {
                    failure.refresh(process);
                }
                let OpenFailure { shortage: Some(shortage), process, gpu, at, .. } = failure else {
                    continue;
                };
                let all =
                    shortage.holders.get_or_insert_with(|| holders(processes, *process, *gpu));
                all.iter_mut().for_each(|holder| holder.refresh(processes));
                shortage.polls.get_or_insert_with(|| {
                    let last = polls.iter().filter_map(|gpu| {
                        Some((gpu.identity.uuid.clone()?, gpu.polls_until(*at).next()?.clone()))
                    });
                    last.collect()
                });
            }
        }
    }

    /// Makes every open failure due, since no retry will be seen any more.
    pub fn lose_sight(&mut self) {
        let all = self.out_of_memory.values_mut().chain(self.fatal.values_mut());
        all.for_each(|failure| failure.is_out_of_sight = true);
    }

    /// Removes the failures that are decided, and returns those that are incidents, in their order.
    pub fn take_due(&mut self, processes: &ProcessTable, now: Duration) -> Vec<OpenFailure> {
        let mut due = Vec::new();
        for open in [&mut self.out_of_memory, &mut self.fatal] {
            due.extend(
                open.extract_if(.., |_, one| one.is_due(processes, now)).map(|(_, one)| one),
            );
        }
        // A process that the table has dropped may have retried unseen.
        due.retain(|one| {
            !one.is_excluded
                && (one.is_certain() || one.is_out_of_sight || processes.get(one.process).is_some())
        });
        due.sort_by_key(|failure| (failure.at, failure.process.pid));
        due
    }
}
