//! Takes a call from its event to its counters.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Call;
use agent_common::maps::{SpillKey, SpillTotals};

use super::charge::{Activity, Charge, Hits};
use super::process::{Process, Stage, Work};
use super::tracker::Tracker;
use super::{Engine, Loss, ProcessId};
use crate::cuda::{Api, Effect, Operation};
use crate::probes::Costs;

impl Engine {
    /// The hot path.
    #[inline(always)]
    pub(super) fn take_call(&mut self, call: &Call) {
        let api = Api::get(call.api);
        if api.is_some_and(|api| api.operation == Operation::Launch) {
            if self.recorder.is_active()
                && self.recorder.may_want(call.origin.into(), &self.tracker)
            {
                return self.charge(call, None, None);
            }
            if !self.runs.add(call) {
                self.end_runs();
            }
            return;
        }
        if api.is_some_and(|api| self.may_change_launches(api.effect, call)) {
            self.end_runs();
        }
        self.charge(call, None, None);
    }

    /// Whether earlier launches would count differently after this call.
    fn may_change_launches(&self, effect: Effect, call: &Call) -> bool {
        match effect {
            Effect::None | Effect::RecordEvent => false,
            Effect::WaitForEvent => (self.tracker.processes.get(&call.origin.into()))
                .is_some_and(|process| process.driver.has_capture()),
            _ => true,
        }
    }

    #[inline(never)]
    pub(super) fn end_runs(&mut self) {
        if self.runs.is_empty() {
            return;
        }
        let mut runs = std::mem::take(&mut self.runs);
        runs.drain().for_each(|run| self.charge(&run.like, None, Some(run.totals)));
        self.runs = runs;
    }

    /// Charges one call, or with `totals` several that are like it.
    #[inline(never)]
    pub(super) fn charge(&mut self, call: &Call, name: Option<&[u8]>, totals: Option<SpillTotals>) {
        let count = totals.map_or(1, |totals| totals.calls);
        let tracker = &mut self.tracker;
        let mut id = ProcessId::from(call.origin);
        let process = match tracker.processes.get_mut(&id) {
            Some(process) if process.stage != Stage::Dormant => process,
            _ => {
                id = tracker.admit(id, None);
                if id == Tracker::NAMELESS {
                    tracker.commons.losses.add(Loss::ProcessTableFull, count);
                }
                let Some(process) = tracker.processes.get_mut(&id) else { return };
                process
            }
        };
        let Some(mut charge) = process.driver.classify(call) else {
            return tracker.commons.losses.add(Loss::Malformed, 1);
        };
        if let Some(totals) = &totals {
            charge.repeat(totals);
        }
        if call.flags & Call::INCOMPLETE != 0 {
            tracker.commons.losses.add(Loss::ArgumentsUnreadable, count);
        }
        note(
            process,
            &charge,
            call.flags,
            &self.costs,
            self.unix_offset + Duration::from_nanos(call.time_ns),
        );

        if let Some(result) = charge.result.filter(|_| charge.api.is_some()) {
            self.error_rate.add(result, count);
        }

        let effect = Api::get(call.api).map_or(Effect::None, |api| api.effect);
        let is_recorded = self.recorder.is_active() && totals.is_none();
        if effect == Effect::None && process.hold.is_none() && !is_recorded {
            return process.count(&charge, None, &mut tracker.books, &tracker.devices);
        }
        // The nameless entry mixes processes, so it can have no state.
        if effect != Effect::None && id != Tracker::NAMELESS {
            let contexts = process.driver.contexts.widened_at;
            process.driver.apply(effect, call, name, &mut charge, &mut tracker.commons);
            let widened_at = process.driver.contexts.widened_at;
            if effect == Effect::Uuid || widened_at != contexts {
                tracker.reconsider(id, widened_at);
            }
        }
        if let Some(process) = is_recorded.then(|| tracker.processes.get(&id)).flatten() {
            self.recorder.take_call(call, &charge, process);
        }
        tracker.submit(id, Work::Charge(charge, None));
    }

    pub(super) fn take_spill(&mut self, key: &SpillKey, totals: &SpillTotals) {
        let tracker = &mut self.tracker;
        // The calls may date from before an exec, so they bring their own name.
        let comm = Some(key.process.comm).filter(|_| key.process.has_called != 0);
        let id = tracker.admit(key.process.into(), comm);
        let Some(process) = tracker.processes.get_mut(&id) else { return };

        let SpillKey { api, flags, direction, result, context, stream, .. } = *key;
        let like = Call { api, flags, direction, result, context, stream, ..Call::default() };
        let Some(mut charge) = process.driver.classify_spilled(&like) else {
            return tracker.commons.losses.add(Loss::Malformed, totals.calls);
        };
        charge.repeat(totals);
        charge.was_spilled = true;
        self.recorder.note_spill(process, totals.calls);
        if let Some(result) = charge.result.filter(|_| charge.api.is_some()) {
            self.error_rate.add(result, totals.calls);
        }
        if flags & Call::INCOMPLETE != 0 {
            tracker.commons.losses.add(Loss::ArgumentsUnreadable, totals.calls);
        }
        if let Some(row) =
            Api::get(api).filter(|_| flags & Call::STATEFUL != 0 && charge.error().is_none())
        {
            process.driver.lose_track(row.effect);
            tracker.commons.losses.add(Loss::OperandsSpilled, totals.calls);
        }
        note(process, &charge, flags, &self.costs, self.unix_offset + tracker.books.now);
        tracker.submit(id, Work::Charge(charge, comm));
    }
}

/// Updates what is no counter, and so need not wait for labels.
#[inline(always)]
fn note(process: &mut Process, charge: &Charge, flags: u8, costs: &Costs, unix_time: Duration) {
    if !matches!(charge.activity, Activity::Ioctl(_)) {
        process.uncounted_hits.add(Hits::of(flags, charge.count, costs));
    }
    process.uses_cuda |= charge.api.is_some();
    if let Activity::Launch(name) = &charge.activity {
        Arc::make_mut(&mut process.launched).add(name.as_ref(), charge.count);
    }
    if matches!(
        charge.activity,
        Activity::Launch(_) | Activity::GraphLaunch | Activity::Copy { .. }
    ) {
        process.note_submission(charge.device, unix_time);
    }
}
