//! Takes a call from its event to its counters.

use std::time::Duration;

use agent_common::event::Call;
use agent_common::maps::{SpillKey, SpillTotals};

use super::charge::{Activity, Charge};
use super::process::{Process, Stage, Work};
use super::tracker::Tracker;
use super::{Engine, Loss, ProcessId};
use crate::cuda::{Api, Effect};

impl Engine {
    /// The hot path.
    #[inline]
    pub(super) fn take_call(&mut self, call: &Call, name: Option<&[u8]>) {
        let tracker = &mut self.tracker;
        let mut id = ProcessId::from(call.origin);
        let process = match tracker.processes.get_mut(&id) {
            Some(process) if process.stage != Stage::Dormant => process,
            _ => {
                id = tracker.admit(id, None);
                tracker
                    .commons
                    .losses
                    .add(Loss::ProcessTableFull, (id == Tracker::NAMELESS).into());
                let Some(process) = tracker.processes.get_mut(&id) else { return };
                process
            }
        };
        let Some(mut charge) = process.driver.classify(call) else {
            return tracker.commons.losses.add(Loss::Malformed, 1);
        };
        if call.flags & Call::INCOMPLETE != 0 {
            tracker.commons.losses.add(Loss::ArgumentsUnreadable, 1);
        }
        note(process, &charge, self.unix_offset + Duration::from_nanos(call.time_ns));

        let effect = Api::get(call.api).map_or(Effect::None, |api| api.effect);
        if effect == Effect::None && process.hold.is_none() {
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
        tracker.submit(id, Work::Charge(charge, None));
    }

    pub(super) fn take_spill(&mut self, key: &SpillKey, totals: &SpillTotals) {
        let tracker = &mut self.tracker;
        // The calls may date from before an exec, so they bring their own name.
        let comm = Some(key.process.comm).filter(|_| key.process.has_called != 0);
        let id = tracker.admit(key.process.into(), comm);
        let Some(process) = tracker.processes.get_mut(&id) else { return };

        let SpillKey { api, flags, direction, result, context, command, .. } = *key;
        let like =
            Call { api, flags, direction, result, context, stream: command, ..Call::default() };
        let Some(one) = process.driver.classify(&like) else {
            return tracker.commons.losses.add(Loss::Malformed, totals.calls);
        };
        let amount = one.amount.map(|_| totals.amount);
        let charge = Charge {
            count: totals.calls,
            was_spilled: true,
            duration_ns: totals.duration_ns,
            amount,
            ..one
        };
        if flags & Call::INCOMPLETE != 0 {
            tracker.commons.losses.add(Loss::ArgumentsUnreadable, totals.calls);
        }
        if let Some(row) =
            Api::get(api).filter(|_| flags & Call::STATEFUL != 0 && charge.error().is_none())
        {
            process.driver.lose_track(row.effect);
            tracker.commons.losses.add(Loss::OperandsSpilled, totals.calls);
        }
        note(process, &charge, self.unix_offset + tracker.books.now);
        tracker.submit(id, Work::Charge(charge, comm));
    }
}

/// Updates what is no counter, and so need not wait for labels.
#[inline(always)]
fn note(process: &mut Process, charge: &Charge, unix_time: Duration) {
    process.uses_cuda |= charge.api.is_some();
    if matches!(
        charge.activity,
        Activity::Launch(_) | Activity::GraphLaunch | Activity::Copy { .. }
    ) {
        process.note_submission(charge.device, unix_time);
    }
}
