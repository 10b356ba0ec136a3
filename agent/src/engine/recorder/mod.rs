//! The profiles and traces that are open. Each takes the calls and records of its own processes.

mod bursts;
mod describe;
mod orders;
mod recording;
mod selection;

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use agent_common::event::{Call, Lifecycle};
use agent_common::maps::watch;
pub use bursts::{Burst, Bursts};
pub use orders::{Ending, Opening, Plan, ProfilePlan, Refusal, TraceEnd};
use rustc_hash::FxHashMap;
pub use selection::{MAX_FAMILY, Root};

use self::recording::Recording;
use super::charge::Charge;
use super::process::Process;
use super::tracker::Tracker;
use super::{Histogram, ProcessId, Request};
use crate::capture::Selector;
use crate::devices::Device;
use crate::probes::Returns;
use crate::records::{Record, Sender};

const DURATION_NS: &[u64] = &[1_000_000_000, 10_000_000_000, 60_000_000_000, 600_000_000_000];
/// How often NVML is polled for a profile.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// About all profiles, or all traces.
#[derive(Clone, Debug)]
pub struct Statistics {
    pub created: u64,
    pub active: u64,
    pub expired: u64,
    pub durations: Histogram,
}

impl Default for Statistics {
    fn default() -> Self {
        Self { created: 0, active: 0, expired: 0, durations: Histogram::new(DURATION_NS) }
    }
}

#[derive(Default)]
pub struct Recorder {
    open: Vec<Recording>,
    /// Whether any recording may want a process's calls. It is asked for each launch.
    interest: FxHashMap<ProcessId, bool>,
    /// The latest, with their correlation ids, to tell their owners what became of them.
    expired: VecDeque<(String, String)>,
    pub profiles: Statistics,
    pub traces: Statistics,
    polled_at: Duration,
}

impl Recorder {
    #[inline]
    pub fn is_active(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn has_profile(&self) -> bool {
        self.open.iter().any(Recording::wants_results)
    }

    pub(super) fn may_want(&mut self, id: ProcessId, tracker: &Tracker) -> bool {
        // A process that is not in the table yet is judged once it is.
        let Some(process) = tracker.processes.get(&id) else { return true };
        let may_want = |recording: &Recording| recording.selection.judge(process) != Some(false);
        *self.interest.entry(id).or_insert_with(|| self.open.iter().any(may_want))
    }

    #[inline(never)]
    pub(super) fn take_call(&mut self, call: &Call, charge: &Charge, process: &Process) {
        self.open.iter_mut().for_each(|recording| recording.take_call(call, charge, process));
    }

    pub(super) fn note_spill(&mut self, process: &Process, calls: u64) {
        let own = self.open.iter_mut().filter(|one| one.selection.judge(process) != Some(false));
        own.for_each(|recording| recording.spilled += calls);
    }

    pub(super) fn take_records(&mut self, sender: &Sender, records: &[Record], now: Duration) {
        self.open.iter_mut().for_each(|recording| recording.take_records(sender, records, now));
    }

    pub(super) fn take_readings(&mut self, gpus: &[Device], now: Duration) {
        self.open.iter_mut().for_each(|recording| recording.take_readings(gpus, now));
    }

    pub(super) fn note_fork(&mut self, fork: &Lifecycle) {
        let [parent, child] = [fork.parent, fork.origin].map(|one| ProcessId::from(one).listed());
        self.open.iter_mut().for_each(|recording| recording.selection.add_child(parent, child));
    }

    pub(super) fn note_exit(&mut self, process: ProcessId, now: Duration) {
        self.open
            .iter_mut()
            .for_each(|recording| recording.selection.note_exit(process.listed(), now));
    }

    pub(super) fn lose_probes(&mut self, now: Duration) {
        self.open.iter_mut().for_each(|recording| recording.lose_probes(now));
    }

    pub(super) fn warn(&mut self, caveat: &str) {
        self.open.iter_mut().for_each(|recording| recording.warn(caveat));
    }

    pub(super) fn tick(&mut self, tracker: &mut Tracker) {
        let now = tracker.books.now;
        self.interest.clear();
        let profiles = self.profiles.active as usize;
        self.open.iter_mut().for_each(|recording| recording.tick(tracker, profiles));
        if self.open.iter().any(Recording::wants_readings) && now >= self.polled_at + POLL_INTERVAL
        {
            self.polled_at = now;
            tracker.requests.push(Request::Poll);
        }
    }

    /// How closely the probes are to watch each pid.
    pub fn watch_levels(&self) -> HashMap<u32, u32> {
        let mut levels = HashMap::new();
        for recording in &self.open {
            let level = if recording.wants_results() { watch::RESULTS } else { watch::FAMILY };
            for pid in recording.live_pids().filter(|pid| *pid != 0) {
                let known = levels.entry(pid).or_default();
                *known = level.max(*known);
            }
        }
        levels
    }

    /// The probes have been told what to watch. `returns` is `None` if there are no probes.
    pub fn begin_waiting_ones(&mut self, returns: Option<Returns>, now: Duration) {
        self.open.iter_mut().for_each(|recording| recording.begin(returns, now));
    }
}

/// What a recording is about.
pub struct Scope {
    pub selector: Selector,
    pub root: Option<Root>,
}
