//! What the control socket asks of the recorder.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::Call;

use super::recording::{Recording, SETTLING};
use super::{Bursts, Recorder, Scope, Statistics};
use crate::capture::{Capture, Setting};
use crate::engine::Engine;
use crate::engine::tracker::Tracker;
use crate::host::ListedId;
use crate::trace::Header;

const MAX_PROFILES: u64 = 8;
const MAX_TRACES: u64 = 32;
const REMEMBERED_EXPIRIES: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct ProfilePlan {
    pub duration: Option<Duration>,
    pub max_events: u64,
    pub memory: bool,
    pub devices: bool,
    pub cpu: bool,
}

pub enum Plan {
    Profile(ProfilePlan),
    Trace(Header),
}

pub struct Opening {
    pub id: String,
    pub correlation_id: String,
    pub scope: Scope,
    pub plan: Plan,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    TooMany(u64),
    Unknown,
    Expired,
    Ambiguous,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    IfDue,
    Now,
}

pub struct TraceEnd {
    pub header: Header,
    pub setting: Setting,
    pub names: Vec<Arc<str>>,
    pub bursts: Bursts,
}

impl Recorder {
    fn statistics(&mut self, is_profile: bool) -> &mut Statistics {
        if is_profile { &mut self.profiles } else { &mut self.traces }
    }

    /// A trace is also known by its correlation id and its trace id, where that leaves no doubt.
    fn find(&self, id: &str, is_profile: bool) -> Result<usize, Refusal> {
        let has_name = |one: &Recording| match &one.plan {
            Plan::Profile(_) => is_profile && one.id == id,
            Plan::Trace(header) => {
                !is_profile
                    && [&one.id, &one.setting.correlation_id, &header.trace_id]
                        .contains(&&id.to_owned())
            }
        };
        let mut found = self.open.iter().enumerate().filter(|(_, one)| has_name(one));
        match (found.next(), found.next()) {
            (Some((index, _)), None) => Ok(index),
            (Some(_), Some(_)) => Err(Refusal::Ambiguous),
            _ if self.expired.iter().any(|(own, correlation)| own == id || correlation == id) => {
                Err(Refusal::Expired)
            }
            _ => Err(Refusal::Unknown),
        }
    }

    fn close(&mut self, index: usize, tracker: &Tracker, in_flight: &[Call]) -> Recording {
        let (mut recording, now) = (self.open.remove(index), tracker.books.now);
        for call in in_flight {
            if let Some(process) = tracker.processes.get(&call.origin.into()) {
                recording.take_unfinished(call, process, now);
            }
        }
        recording.conclude(now);
        let statistics = self.statistics(recording.is_profile());
        statistics.active -= 1;
        statistics.durations.record(1, recording.setting.end_ns - recording.setting.start_ns);
        recording
    }

    fn expire(&mut self, index: usize, tracker: &Tracker, in_flight: &[Call]) -> Option<TraceEnd> {
        let recording = self.close(index, tracker, in_flight);
        self.statistics(recording.is_profile()).expired += 1;
        self.expired.truncate(REMEMBERED_EXPIRIES - 1);
        self.expired.push_front((recording.id.clone(), recording.setting.correlation_id.clone()));
        trace_end(recording)
    }
}

fn trace_end(Recording { plan, setting, names, bursts, .. }: Recording) -> Option<TraceEnd> {
    let Plan::Trace(header) = plan else { return None };
    Some(TraceEnd { header, setting, names: names.list, bursts })
}

fn unread_part(recording: &mut Recording, is_over: bool) -> Capture {
    let names = recording.names.list[recording.names_read..].to_vec();
    recording.names_read += names.len();
    let has_allocations = matches!(recording.plan, Plan::Profile(plan) if plan.memory);
    Capture {
        setting: recording.setting.clone(),
        names,
        has_allocations,
        is_over,
        ..std::mem::take(&mut recording.unread)
    }
}

impl Engine {
    /// After this long a recording that has begun sees every call.
    pub const SETTLING: Duration = SETTLING;

    pub fn open_recording(&mut self, opening: Opening) -> Result<(), Refusal> {
        let recording =
            Recording::new(opening, &self.hostname, self.tracker.books.now, self.unix_offset);
        let limit = if recording.is_profile() { MAX_PROFILES } else { MAX_TRACES };
        let statistics = self.recorder.statistics(recording.is_profile());
        if statistics.active >= limit {
            return Err(Refusal::TooMany(limit));
        }
        (statistics.created, statistics.active) = (statistics.created + 1, statistics.active + 1);
        self.recorder.open.push(recording);
        self.recorder.tick(&mut self.tracker);
        Ok(())
    }

    /// `None` until it has begun.
    pub fn recording_so_far(&self, id: &str) -> Result<Option<Setting>, Refusal> {
        let recording =
            self.recorder.open.iter().find(|one| one.id == id).ok_or(Refusal::Expired)?;
        Ok(recording.begun_at.map(|_| recording.setting.clone()))
    }

    /// The processes whose CPU use the profile wants.
    pub fn profiled_processes(&self, id: &str) -> Vec<ListedId> {
        let wants_cpu =
            |one: &&Recording| one.id == id && matches!(one.plan, Plan::Profile(plan) if plan.cpu);
        self.recorder.open.iter().filter(wants_cpu).flat_map(Recording::live_members).collect()
    }

    /// What has come since the last read.
    pub fn read_profile(
        &mut self,
        id: &str,
        ending: Ending,
        in_flight: &dyn Fn() -> Vec<Call>,
    ) -> Result<Capture, Refusal> {
        let (index, now) = (self.recorder.find(id, true)?, self.tracker.books.now);
        let recording = &mut self.recorder.open[index];
        recording.heard_at = now;
        let is_due = recording.unix_ns(now) >= recording.setting.end_ns
            || recording.unread.cut_short.is_some()
            || recording.selection.has_died_out();
        if ending == Ending::IfDue && !is_due {
            return Ok(unread_part(recording, false));
        }
        Ok(unread_part(&mut self.recorder.close(index, &self.tracker, &in_flight()), true))
    }

    pub fn finish_trace(&mut self, id: &str, in_flight: &[Call]) -> Result<TraceEnd, Refusal> {
        let index = self.recorder.find(id, false)?;
        trace_end(self.recorder.close(index, &self.tracker, in_flight)).ok_or(Refusal::Unknown)
    }

    /// Returns the traces among them.
    pub fn expire_recordings(&mut self, in_flight: &dyn Fn() -> Vec<Call>) -> Vec<TraceEnd> {
        let (mut traces, now) = (Vec::new(), self.tracker.books.now);
        while let Some(index) = self.recorder.open.iter().position(|one| one.has_expired(now)) {
            traces.extend(self.recorder.expire(index, &self.tracker, &in_flight()));
        }
        traces
    }

    pub fn open_traces(&self) -> Vec<(Header, Setting)> {
        let header = |one: &Recording| match &one.plan {
            Plan::Trace(header) => Some((header.clone(), one.setting.clone())),
            Plan::Profile(_) => None,
        };
        self.recorder.open.iter().filter_map(header).collect()
    }
}
