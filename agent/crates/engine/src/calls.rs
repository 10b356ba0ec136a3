//! Takes a call from its event to its counters, and to the recordings that want it.

use std::time::Duration;

use agent_common::event::Call;
use agent_common::maps::{SpillKey, SpillTotals};
use warpwatch_model::cuda::{Api, Effect, Operation};
use warpwatch_model::ledger::ProbeHits;
use warpwatch_model::losses::Loss;
use warpwatch_model::probes::ProbeCosts;
use warpwatch_model::process::ProcessId;
use warpwatch_model::sampling::OverheadBudget;

use crate::classified_call::{CallKind, ClassifiedCall};
use crate::error_rate::ErrorRate;
use crate::incidents::failed_calls::is_grave;
use crate::launch_batches::LaunchBatches;
use crate::processes::pending::ProcessUpdate;
use crate::processes::process::TracedProcess;
use crate::processes::reclaim::reclaim_if_full;
use crate::processes::table::{OVERFLOW_PROCESS, ProcessTable};
use crate::processes::tracker::ProcessTracker;
use crate::recorder::Recorder;
use crate::sampling::SamplingRules;
use crate::shared::SharedState;

/// The parts of the engine that a call updates.
pub struct CallSinks<'a> {
    pub tracker: &'a mut ProcessTracker,
    pub shared: &'a mut SharedState,
    pub recorder: &'a mut Recorder,
}

pub struct CallHandler {
    batches: LaunchBatches,
    pub costs: ProbeCosts,
    /// How many processes' own links each trap has to pass.
    pub linked_processes: usize,
    pub sampling: SamplingRules,
    pub error_rate: ErrorRate,
}

impl CallHandler {
    pub fn new(budget: Option<OverheadBudget>, now: Duration) -> Self {
        Self {
            batches: LaunchBatches::default(),
            costs: ProbeCosts::default(),
            linked_processes: 0,
            sampling: SamplingRules { budget, samples_results: false },
            error_rate: ErrorRate::new(now),
        }
    }

    /// This is the hot path. A launch is only added to its batch, unless a recording wants it.
    #[inline(always)]
    pub fn add_call(&mut self, call: &Call, to: &mut CallSinks) {
        let api = Api::get(call.api);
        if api.is_some_and(|api| api.operation == Operation::Launch) {
            if to.recorder.is_active()
                && to.recorder.may_want(call.origin.into(), &to.tracker.table)
            {
                self.count(call, None, None, to);
            } else if !self.batches.add(call) {
                self.flush_batches(to);
            }
            return;
        }
        if api.is_some_and(|api| affects_how_launches_count(api.effect, call, &to.tracker.table)) {
            self.flush_batches(to);
        }
        self.count(call, None, None, to);
    }

    /// Takes a call that names a kernel or a program.
    pub fn add_named_call(&mut self, call: &Call, name: &[u8], to: &mut CallSinks) {
        self.count(call, Some(name), None, to);
    }

    /// Counts the batched launches. This has to come before anything that changes where they count.
    #[inline(never)]
    pub fn flush_batches(&mut self, to: &mut CallSinks) {
        if self.batches.is_empty() {
            return;
        }
        let mut batches = std::mem::take(&mut self.batches);
        for batch in batches.drain() {
            self.count(&batch.call, None, Some(batch.totals), to);
            if let Some(process) = to.tracker.table.get_mut(batch.call.origin.into()) {
                let began_at = Duration::from_nanos(batch.first_time_ns);
                process.rank.completeness.note_launch(Some(began_at));
                process.activity.progress.note_batch_start(began_at);
            }
        }
        self.batches = batches;
    }

    /// Counts one call, or with `totals` several that are like it.
    #[inline(never)]
    fn count(
        &mut self,
        call: &Call,
        name: Option<&[u8]>,
        totals: Option<SpillTotals>,
        CallSinks { tracker, shared, recorder }: &mut CallSinks,
    ) {
        let mut id = ProcessId::from(call.origin);
        let mut process = match tracker.table.get_mut(id) {
            Some(process) if process.has_made_a_call() => process,
            _ => {
                id = tracker.admit(id, None, call.time_ns, shared);
                if id == OVERFLOW_PROCESS {
                    let calls = totals.map_or(1, |totals| totals.calls);
                    shared.losses.add(Loss::ProcessTableFull, calls);
                }
                let Some(process) = tracker.table.get_mut(id) else { return };
                process
            }
        };
        if process.is_excluded() {
            process.activity.uses_cuda |= Api::get(call.api).is_some_and(Api::is_driver_call);
            return;
        }
        let Some(mut classified) = process.driver.classify(call) else {
            shared.losses.add(Loss::Malformed, 1);
            return;
        };
        if let Some(totals) = &totals {
            classified.set_totals(totals);
        }
        let made_at = Duration::from_nanos(call.time_ns);
        self.update_unlabelled_state(process, call, &classified, made_at, shared);
        if process.awaits_retry || is_grave(classified.result) {
            tracker.failed_calls.note(
                id,
                (call, &classified),
                &mut tracker.table,
                shared.clock.now,
            );
            let Some(same) = tracker.table.get_mut(id) else { return };
            process = same;
        }

        if let Some(api) = Api::get(call.api).filter(|api| api.is_nccl_call()) {
            process.take_nccl_call(api, call, shared);
        }

        let effect = Api::get(call.api).map_or(Effect::None, |api| api.effect);
        let is_recorded = recorder.is_active() && totals.is_none();
        let handle = call.launch().handle;
        let awaits_name = matches!(classified.kind, CallKind::Launch(None))
            && id.pid != 0
            && process
                .driver
                .handle_reads
                .want_name(handle, &mut shared.driver_tables.with(&mut shared.losses));
        if effect == Effect::None && process.pending.is_none() && !is_recorded && !awaits_name {
            process.count(&classified, None, shared);
            return;
        }
        // The overflow entry mixes processes, so it can have no driver state.
        if effect != Effect::None && id != OVERFLOW_PROCESS {
            let before = process.driver.contexts.newest_device_at;
            let SharedState { driver_tables, losses, .. } = shared;
            let mut tables = driver_tables.with(losses).for_user(process.owner().user);
            process.driver.apply(effect, call, name, &mut classified, &mut tables);
            let newest_device_at = process.driver.contexts.newest_device_at;
            if effect == Effect::Uuid || newest_device_at != before {
                tracker.resolve_gpus(id, newest_device_at, shared);
            }
        }
        if is_recorded && let Some(process) = tracker.table.get(id) {
            recorder.add_call(call, &classified, process);
        }
        if awaits_name {
            tracker.await_names(id);
            let queued_at = shared.clock.now;
            let update = ProcessUpdate::CountOnceNamed { call: classified, handle, queued_at };
            tracker.submit(id, update, shared);
        } else {
            tracker.submit(id, ProcessUpdate::Count(classified, None), shared);
        }
        reclaim_if_full(&mut tracker.table, shared);
    }

    /// Takes calls that the probes have counted in a map because the ring was full.
    pub fn add_spill(
        &mut self,
        key: &SpillKey,
        totals: &SpillTotals,
        CallSinks { tracker, shared, recorder }: &mut CallSinks,
    ) {
        // The calls may date from before an exec, so they bring their own name.
        let comm = Some(key.process.comm).filter(|_| key.process.has_called != 0);
        let id = tracker.admit(key.process.into(), comm, 0, shared);
        let Some(process) = tracker.table.get_mut(id).filter(|process| !process.is_excluded())
        else {
            return;
        };
        let SpillKey { api, flags, direction, result, context, stream, .. } = *key;
        let call = Call { api, flags, direction, result, context, stream, ..Call::default() };
        let Some(mut classified) = process.driver.classify_spilled(&call) else {
            shared.losses.add(Loss::Malformed, totals.calls);
            return;
        };
        classified.set_totals(totals);
        classified.was_spilled = true;
        recorder.note_spill(process, totals.calls);
        if let Some(api) = Api::get(api) {
            process.note_spill_for_ranks(api);
        }
        let has_changed_state = flags & Call::STATEFUL != 0 && classified.error().is_none();
        if has_changed_state && let Some(api) = Api::get(api) {
            process.driver.forget_affected_state(api.effect);
        }
        if has_changed_state || process.driver.may_have_been_captured(&call) {
            shared.losses.add(Loss::OperandsSpilled, totals.calls);
        }
        self.update_unlabelled_state(process, &call, &classified, shared.clock.now, shared);
        if process.awaits_retry || is_grave(classified.result) {
            tracker.failed_calls.note(
                id,
                (&call, &classified),
                &mut tracker.table,
                shared.clock.now,
            );
        }
        tracker.submit(id, ProcessUpdate::Count(classified, comm), shared);
    }

    /// Updates the losses, the error rate and the process's activity. These are in no series of the
    /// process's, so they need not wait until its labels are known.
    #[inline(always)]
    fn update_unlabelled_state(
        &mut self,
        process: &mut TracedProcess,
        event: &Call,
        call: &ClassifiedCall,
        made_at: Duration,
        shared: &mut SharedState,
    ) {
        let flags = event.flags;
        if flags & Call::INCOMPLETE != 0 {
            shared.losses.add(Loss::ArgumentsUnreadable, call.count);
        }
        if call.api.is_some()
            && let Some(result) = call.result
        {
            self.error_rate.add(result, call.count);
        }
        if !matches!(call.kind, CallKind::Ioctl(_)) {
            let costs = self.costs.among(self.linked_processes);
            let hits = ProbeHits::of(flags, call.count, &costs);
            process.series.pending_hits.add(hits);
            if self.sampling.has_any() {
                let sampling = process.sampling.get_or_insert_default();
                sampling.note(event, call, hits.overhead_ns, self.sampling, shared.clock.now);
            }
        }
        if matches!(call.kind, CallKind::Launch(_) | CallKind::GraphLaunch) {
            process.rank.completeness.note_launch(Some(made_at).filter(|_| !call.was_spilled));
        }
        process.activity.note(event, call, made_at, shared.clock);
    }
}

/// Whether the launches before this call would count differently after it.
fn affects_how_launches_count(effect: Effect, call: &Call, processes: &ProcessTable) -> bool {
    match effect {
        Effect::None | Effect::RecordEvent => false,
        Effect::WaitForEvent => {
            processes.get(call.origin.into()).is_some_and(|process| process.driver.has_capture())
        }
        _ => true,
    }
}
