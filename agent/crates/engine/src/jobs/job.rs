//! One job that has not ended for good: its processes, its GPUs and its record so far.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use warpwatch_model::device::Device;
use warpwatch_model::jobs::{JobKind, JobRecord, JobSteps, ObservationGap};
use warpwatch_model::process::ProcfsId;
use warpwatch_model::workload::{Workload, WorkloadInstance};

use super::claims::{GpuAssignment, HeldGpus};
use super::ending::ProcessEnding;
use super::held_gpu::HeldGpu;
use super::member::MemberProcess;
use super::member_identity::MemberIdentity;
use super::span::TimeSpan;
use crate::incidents::{GpuFault, Incidents};
use crate::shared::SharedState;

const MAX_PIDS: usize = 16;
const MAX_GAPS: usize = 8;
/// A process that starts this long after a job was last known to live begins a new one.
pub const LONGEST_PAUSE_SECONDS: f64 = 600.0;

/// Times here are on the monotonic clock. Those of a stored record can be negative.
pub struct Job {
    /// This has the job's identity, and the counts of the processes that have left `members`.
    pub record: JobRecord,
    pub members: FxHashMap<ProcfsId, MemberProcess>,
    pub assignment: Option<GpuAssignment>,
    pub gpus: HeldGpus,
    /// When it last had a process or a GPU. This is `None` if it has only been heard of.
    pub active_until: Option<f64>,
    pub is_active: bool,
    /// Whether one of its processes is on a GPU that a poll may tell.
    pub awaits_poll: bool,
    /// The agent lost sight of the job at this time, and has not seen it since.
    pub unseen_since: Option<f64>,
    /// The processes from before this time are in the record's count already.
    counted_before: f64,
    pub known_alive_at: f64,
    pub asked_at: Option<f64>,
    /// Whether the host has no process of it any more, or a successor has its key.
    pub is_gone: bool,
    /// Whether it has changed since its record was last handed out.
    pub is_unsaved: bool,
    /// The ending of the processes that have left `members`.
    pub ending: Option<ProcessEnding>,
    /// The latest fault of a GPU on which it has had a process.
    pub fault: Option<GpuFault>,
}

impl Job {
    pub fn new(record: JobRecord, now: f64) -> Self {
        Self {
            record,
            members: FxHashMap::default(),
            assignment: None,
            gpus: HeldGpus::default(),
            active_until: None,
            is_active: false,
            awaits_poll: false,
            unseen_since: None,
            counted_before: f64::MIN,
            known_alive_at: now,
            asked_at: None,
            is_gone: false,
            is_unsaved: false,
            ending: None,
            fault: None,
        }
    }

    /// Goes on from a record that an earlier agent has left open.
    pub fn continuing(mut stored: JobRecord, unix_offset: f64) -> Self {
        let last_at = stored.last_timestamp_seconds() - unix_offset;
        let workload = Arc::new(stored.workload.clone());
        let gpus = stored.gpus.drain(..).map(|gpu| HeldGpu::continuing(gpu, workload.clone()));
        let gpus = HeldGpus(gpus.collect());
        let started_at = stored.start_timestamp_seconds - unix_offset;
        let ending = stored.ending.take();
        let ending = ending.map(|ending| ProcessEnding { started_at, ended_at: last_at, ending });
        Self {
            gpus,
            active_until: Some(last_at),
            is_active: stored.end_timestamp_seconds.is_none(),
            unseen_since: Some(last_at),
            counted_before: last_at,
            ending,
            ..Self::new(stored, last_at)
        }
    }

    pub fn has_live_member(&self) -> bool {
        self.members.values().any(|member| member.ending.is_none())
    }

    /// Whether something with this job's key is a later job.
    pub fn is_succeeded_by(&self, instance: &WorkloadInstance, started_at: f64) -> bool {
        let pod_uids = self.record.instance.pod_uid.as_ref().zip(instance.pod_uid.as_ref());
        let is_back_late =
            self.members.is_empty() && started_at - self.known_alive_at > LONGEST_PAUSE_SECONDS;
        pod_uids.map_or(is_back_late, |(own, other)| own != other)
    }

    /// A process group's number is its leader's pid, and is free again once the group is empty.
    pub fn has_lost_its_number_to(&self, process: &MemberIdentity) -> bool {
        self.record.key.kind == JobKind::ProcessGroup
            && process.id.pid == process.process_group
            && self.active_until.is_some_and(|at| process.started_at > at)
    }

    /// The record has the labels that all its processes share.
    pub fn take_labels(&mut self, workload: &Workload, instance: &WorkloadInstance) {
        let record = &mut self.record;
        let is_first = record.workload == Workload::default();
        if is_first || record.key.kind == JobKind::Container {
            record.workload.clone_from(workload);
        } else if record.workload.container != workload.container {
            record.workload.container = None;
        }
        if record.instance == WorkloadInstance::default() {
            record.instance.clone_from(instance);
        }
    }

    /// Moves the start back to this time. That is done only until the job is first counted.
    pub fn note_start(&mut self, started_at: f64, was_watched: bool, unix_offset: f64) {
        let start = &mut self.record.start_timestamp_seconds;
        if self.active_until.is_none() {
            *start = start.min(started_at + unix_offset);
            if !was_watched {
                self.unseen_since = Some(*start - unix_offset);
            }
        }
    }

    pub fn admit(&mut self, member: MemberProcess) -> &mut MemberProcess {
        let identity = &member.identity;
        self.take_labels(&identity.workload, &identity.instance);
        let record = &mut self.record;
        record.owner.uid = record.owner.uid.or(identity.uid);
        record.comm.get_or_insert_with(|| identity.comm.clone());
        let is_listed = record.pids.contains(&identity.id.pid);
        let may_be_counted = is_listed || record.pids.len() == MAX_PIDS;
        if identity.started_at > self.counted_before || !may_be_counted {
            record.processes += 1;
        }
        if !may_be_counted {
            record.pids.push(identity.id.pid);
        }
        self.members.entry(identity.id).or_insert(member)
    }

    /// Ranks make the same steps side by side, and only a process that follows another adds to them.
    fn place_steps(&mut self) {
        let is_new = |member: &&MemberProcess| {
            member.totals.steps.is_some() && member.earlier_steps.is_none()
        };
        let mut new: Vec<_> =
            self.members.values().filter(is_new).map(|member| member.identity.id).collect();
        new.sort_by_key(|id| id.start_ticks);
        for id in new {
            let started_at = self.members[&id].identity.started_at;
            let ended = self
                .members
                .values()
                .filter(|other| other.ended_at().is_some_and(|at| at <= started_at));
            let earlier =
                most_steps(ended.filter_map(MemberProcess::job_steps).chain(self.record.steps));
            self.members
                .entry(id)
                .and_modify(|member| member.earlier_steps = Some(earlier.unwrap_or_default()));
        }
    }

    /// Makes the claims of the round that ends with `watched`.
    pub fn claim(&mut self, watched: TimeSpan, gpus: &[&Device], shared: &SharedState) {
        self.place_steps();
        if let Some(assignment) = &mut self.assignment {
            assignment.resolve_minors(&shared.gpus);
        }
        let spans = self.members.values().map(|member| TimeSpan {
            start: member.claimed_until,
            end: member.ended_at().unwrap_or(f64::MAX),
        });
        let of_members = spans.reduce(TimeSpan::covering);
        // A job has its GPUs at least for as long as it has a process.
        if let Some((assignment, span)) = self.assignment.as_mut().zip(of_members) {
            assignment.span.end = assignment.span.end.max(span.end.min(watched.end));
        }
        let assigned = self.assignment.as_ref().map(|assignment| assignment.span);
        let Some(span) = of_members.into_iter().chain(assigned).reduce(TimeSpan::covering) else {
            // A job that is out of sight runs for all that is known.
            let was_active = self.is_active;
            self.is_active &= self.unseen_since.is_some();
            self.is_unsaved |= self.is_active != was_active;
            return;
        };
        self.awaits_poll =
            self.gpus.claim(self.members.values_mut(), self.assignment.as_ref(), watched, gpus);
        self.close_gap(watched.clamp(span.start), shared.clock.unix_offset.as_secs_f64());

        let last_exit = self
            .ending
            .as_ref()
            .map(|ending| ending.ended_at)
            .into_iter()
            .chain(of_members.map(|span| span.end));
        let last_exit = last_exit.reduce(f64::max).unwrap_or(f64::MIN);
        self.is_active =
            last_exit > watched.end || assigned.is_some_and(|span| span.end > last_exit);
        let active_until = self.active_until.unwrap_or(f64::MIN).max(span.end.min(watched.end));
        self.active_until = Some(active_until);
        self.known_alive_at = self.known_alive_at.max(active_until);
        self.is_unsaved = true;
    }

    fn close_gap(&mut self, seen_at: f64, unix_offset: f64) {
        let Some(since) = self.unseen_since.take().filter(|since| *since < seen_at) else { return };
        self.record.unobserved_seconds += seen_at - since;
        if self.record.gaps.len() < MAX_GAPS {
            self.record.gaps.push(ObservationGap {
                start_timestamp_seconds: since + unix_offset,
                end_timestamp_seconds: seen_at + unix_offset,
            });
        }
    }

    pub fn note_faults(&mut self, incidents: &Incidents) {
        let used = self.gpus.0.iter().filter(|gpu| gpu.has_had_process);
        let faults = used.filter_map(|gpu| {
            let fault = incidents.latest_gpu_fault(gpu.part.uuid.as_deref()?)?;
            gpu.may_have_met_fault_at(fault.at.as_secs_f64()).then_some(fault)
        });
        let is_new =
            |fault: &&GpuFault| self.fault.as_ref().is_none_or(|known| known.at < fault.at);
        if let Some(fault) = faults.max_by_key(|fault| fault.at).filter(is_new) {
            self.fault = Some(fault.clone());
            self.is_unsaved = true;
        }
    }

    /// Notes that the job may go on where the agent cannot see it.
    pub fn lose_sight(&mut self) {
        self.assignment = None;
        self.gpus.0.iter_mut().for_each(HeldGpu::settle_energy);
        if let Some(at) = self.active_until {
            self.unseen_since.get_or_insert(at);
            self.counted_before = at;
        }
    }
}

pub fn most_steps(steps: impl Iterator<Item = JobSteps>) -> Option<JobSteps> {
    steps.max_by(|a, b| {
        a.count.cmp(&b.count).then(a.data_wait_seconds.total_cmp(&b.data_wait_seconds))
    })
}
