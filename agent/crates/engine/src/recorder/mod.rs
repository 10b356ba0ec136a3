//! The profiles and traces that are open. Each takes the calls and records of its own processes.

mod describe;
mod members;
mod profile_buffer;
mod recording;
mod selection;
mod window;

use std::collections::VecDeque;
use std::time::Duration;

use agent_common::event::Call;
use rustc_hash::FxHashMap;
use warpwatch_model::capture::{
    Capture, FinishedTrace, ProfileEnding, RecordingError, RecordingInfo, RecordingRequest,
    TraceHeader,
};
use warpwatch_model::device::PollScope;
use warpwatch_model::messages::{Answer, Output};
use warpwatch_model::probes::{ProbePlan, WatchLevel};
use warpwatch_model::process::{ProcessId, ProcfsId};
use warpwatch_model::snapshot::RecordingStatistics;

use self::recording::{Recording, RecordingKind};
use crate::classified_call::ClassifiedCall;
use crate::clock::Clock;
use crate::in_flight::CallsInFlight;
use crate::processes::process::TracedProcess;
use crate::processes::table::ProcessTable;
use crate::shared::SharedState;
use crate::steps::open_ranges::FinishedRange;

const MAX_PROFILES: u64 = 8;
const MAX_TRACES: u64 = 32;
const REMEMBERED_EXPIRIES: usize = 256;
/// How often NVML is polled for a profile.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// What closing a recording needs, to add the calls that have not returned.
#[derive(Clone, Copy)]
pub struct Closing<'a> {
    pub processes: &'a ProcessTable,
    pub in_flight: &'a CallsInFlight,
    pub now: Duration,
}

#[derive(Default)]
pub struct Recorder {
    open: Vec<Recording>,
    /// Whether any recording may want a process's calls. This is asked for each launch.
    is_wanted: FxHashMap<ProcessId, bool>,
    /// The ids and correlation ids of the latest recordings to expire, to tell their owners so.
    expired: VecDeque<[String; 2]>,
    pub profiles: RecordingStatistics,
    pub traces: RecordingStatistics,
    polled_at: Duration,
}

impl Recorder {
    #[inline]
    pub fn is_active(&self) -> bool {
        !self.open.is_empty()
    }

    /// Every open recording, for news that concerns them all.
    pub fn recordings(&mut self) -> impl Iterator<Item = &mut Recording> {
        self.open.iter_mut()
    }

    pub fn may_want(&mut self, id: ProcessId, processes: &ProcessTable) -> bool {
        // A process that is not in the table yet is judged once it is.
        let Some(process) = processes.get(id) else { return true };
        let may_want = |recording: &Recording| recording.members.may_include(process);
        *self.is_wanted.entry(id).or_insert_with(|| self.open.iter().any(may_want))
    }

    #[inline(never)]
    pub fn add_call(&mut self, call: &Call, classified: &ClassifiedCall, process: &TracedProcess) {
        self.recordings().for_each(|recording| recording.add_call(call, classified, process));
    }

    pub fn add_range(&mut self, range: &FinishedRange, process: &TracedProcess) {
        self.recordings().for_each(|recording| recording.add_range(range, process));
    }

    pub fn note_spill(&mut self, process: &TracedProcess, calls: u64) {
        for recording in self.recordings().filter(|one| one.members.may_include(process)) {
            recording.missed_calls += calls;
        }
    }

    pub fn note_fork(&mut self, parent: ProcfsId, child: ProcfsId) {
        self.recordings()
            .for_each(|recording| recording.members.selection.add_child(parent, child));
    }

    pub fn note_exit(&mut self, process: ProcfsId, now: Duration) {
        self.recordings().for_each(|recording| recording.members.selection.note_exit(process, now));
    }

    pub fn tick(&mut self, processes: &ProcessTable, shared: &mut SharedState) {
        let now = shared.clock.now;
        self.is_wanted.clear();
        let open_profiles = self.profiles.active as usize;
        self.recordings().for_each(|recording| recording.tick(processes, shared, open_profiles));
        if self.open.iter().any(Recording::wants_readings) && now >= self.polled_at + POLL_INTERVAL
        {
            self.polled_at = now;
            shared.outputs.push(Output::PollDevices(PollScope::Everything));
        }
    }

    /// Adds what the open recordings need of the probes.
    pub fn add_to_plan(&self, plan: &mut ProbePlan) {
        for recording in &self.open {
            plan.needs_return_probes |= recording.needs_return_probes();
            let level = if recording.needs_return_probes() {
                WatchLevel::Results
            } else {
                WatchLevel::Descendants
            };
            for pid in recording.members.live_pids().filter(|pid| *pid != 0) {
                let highest = plan.watched.entry(pid).or_insert(level);
                *highest = level.max(*highest);
            }
        }
    }

    fn statistics(&mut self, kind: RecordingKind) -> &mut RecordingStatistics {
        match kind {
            RecordingKind::Profile => &mut self.profiles,
            RecordingKind::Trace => &mut self.traces,
        }
    }

    pub fn open(
        &mut self,
        request: RecordingRequest,
        hostname: &str,
        clock: Clock,
    ) -> Result<(), RecordingError> {
        let recording = Recording::new(request, hostname, clock);
        let limit = match recording.kind() {
            RecordingKind::Profile => MAX_PROFILES,
            RecordingKind::Trace => MAX_TRACES,
        };
        let statistics = self.statistics(recording.kind());
        if statistics.active >= limit {
            return Err(RecordingError::TooMany(limit));
        }
        statistics.created += 1;
        statistics.active += 1;
        self.open.push(recording);
        Ok(())
    }

    /// `None` until the recording has begun.
    pub fn info_once_begun(&self, id: &str) -> Result<Option<RecordingInfo>, RecordingError> {
        let recording = self.open.iter().find(|one| one.id == id).ok_or(RecordingError::Expired)?;
        Ok(recording.has_begun().then(|| recording.info()))
    }

    fn find(&self, id: &str, kind: RecordingKind) -> Result<usize, RecordingError> {
        let is_match = |(_, one): &(usize, &Recording)| one.kind() == kind && one.is_known_as(id);
        let mut found = self.open.iter().enumerate().filter(is_match);
        match (found.next(), found.next()) {
            (Some((index, _)), None) => Ok(index),
            (Some(_), Some(_)) => Err(RecordingError::Ambiguous),
            _ if self.expired.iter().flatten().any(|expired| expired == id) => {
                Err(RecordingError::Expired)
            }
            _ => Err(RecordingError::Unknown),
        }
    }

    fn close(&mut self, index: usize, closing: Closing) -> Recording {
        let mut recording = self.open.remove(index);
        for call in closing.in_flight.iter() {
            if let Some(process) = closing.processes.get(call.origin.into()) {
                recording.add_unfinished_call(call, process, closing.now);
            }
        }
        for process in closing.processes.iter().filter(|process| process.exited_at.is_none()) {
            recording.add_unfinished_ranges(process, closing.now);
        }
        let length_ns = recording.close(closing.now);
        let statistics = self.statistics(recording.kind());
        statistics.active -= 1;
        statistics.durations.record(1, length_ns);
        recording
    }

    pub fn is_profile_over(&self, id: &str, now: Duration) -> bool {
        self.find(id, RecordingKind::Profile).is_ok_and(|index| self.open[index].is_over(now))
    }

    /// Hands over what the profile has gathered since the last read. It ends only with `closing`,
    /// and without that a later read ends it.
    pub fn read_profile(
        &mut self,
        id: &str,
        ending: ProfileEnding,
        closing: Option<Closing>,
        now: Duration,
    ) -> Result<Answer, RecordingError> {
        let index = self.find(id, RecordingKind::Profile)?;
        let recording = &mut self.open[index];
        recording.last_activity_at = now;
        let sampled_processes = recording.processes_to_sample();
        let is_due = ending == ProfileEnding::Now || recording.is_over(now);
        let part = match closing {
            Some(closing) if is_due => {
                Capture { is_over: true, ..self.close(index, closing).drain_unread() }
            }
            _ => recording.drain_unread(),
        };
        Ok(Answer::ProfilePart { part: Box::new(part), sampled_processes })
    }

    pub fn finish_trace(
        &mut self,
        id: &str,
        closing: Closing,
    ) -> Result<FinishedTrace, RecordingError> {
        let index = self.find(id, RecordingKind::Trace)?;
        self.close(index, closing).into_trace().ok_or(RecordingError::Unknown)
    }

    pub fn open_traces(&self) -> Vec<(TraceHeader, RecordingInfo)> {
        self.open.iter().filter_map(|one| Some((one.trace_header()?.clone(), one.info()))).collect()
    }

    pub fn has_abandoned(&self, now: Duration) -> bool {
        self.open.iter().any(|one| one.is_abandoned(now))
    }

    /// Closes the recordings that nobody will finish, and returns the traces among them.
    pub fn expire(&mut self, closing: Closing) -> Vec<FinishedTrace> {
        let mut traces = Vec::new();
        while let Some(index) = self.open.iter().position(|one| one.is_abandoned(closing.now)) {
            let recording = self.close(index, closing);
            self.statistics(recording.kind()).expired += 1;
            self.expired.truncate(REMEMBERED_EXPIRIES - 1);
            self.expired.push_front([recording.id.clone(), recording.correlation_id.clone()]);
            traces.extend(recording.into_trace());
        }
        traces
    }
}
