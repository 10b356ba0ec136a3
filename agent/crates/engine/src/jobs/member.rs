//! What the accounting knows of one of a job's processes, from the probes and from NVML's lists.
//! Times are in seconds on the monotonic clock.

use std::sync::Arc;
use std::time::Duration;

use warpwatch_model::cuda::MemoryKind;
use warpwatch_model::device::{Device, DeviceProcess};
use warpwatch_model::jobs::{EndingKind, JobEnding, JobSteps};
use warpwatch_model::snapshot::KernelLaunches;

use super::ending::{self, ProcessEnding};
use super::held_gpu::GpuPart;
use super::member_identity::MemberIdentity;
use super::span::TimeSpan;
use super::time_use::RoundActivity;
use crate::classified_call::Ordinal;
use crate::processes::process::TracedProcess;
use crate::shared::SharedState;

/// The process on one GPU, in this round.
#[derive(Default)]
pub struct MemberGpu {
    pub part: GpuPart,
    /// This tells apart the GPUs without a UUID.
    pub ordinal: Ordinal,
    pub last_submission: Option<f64>,
    pub live_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// NVML's figures, if it lists the process there.
    pub listing: Option<(Option<u64>, Option<f64>)>,
}

/// A GPU on which the process no longer has a context.
struct ReleasedGpu {
    ordinal: Ordinal,
    uuid: Option<Arc<str>>,
    /// The round that first found it so.
    at: Duration,
}

/// What the probes have counted of the process so far.
#[derive(Clone, Default)]
pub struct MemberTotals {
    pub launches: Option<u64>,
    pub kernels: Arc<KernelLaunches>,
    pub steps: Option<JobSteps>,
    gpu_wait_seconds: f64,
}

pub struct MemberProcess {
    pub identity: MemberIdentity,
    pub totals: MemberTotals,
    /// The part of `totals` that another agent has put in the record.
    forgotten: MemberTotals,
    /// The steps that the job had made before this process started.
    pub earlier_steps: Option<JobSteps>,
    pub gpus: Vec<MemberGpu>,
    pub activity: RoundActivity,
    pub stuck_since: Option<f64>,
    pub ending: Option<ProcessEnding>,
    /// Whether the probes or a GPU have told of it in this round.
    pub is_present: bool,
    /// The time up to which it has claimed its GPUs.
    pub claimed_until: f64,
    released: Vec<ReleasedGpu>,
}

/// Whether the process has done more than ask which GPUs there are, as a launcher does.
pub fn has_used_gpu(process: &TracedProcess) -> bool {
    let activity = &process.activity;
    process.driver.contexts.used_devices().next().is_some()
        || !activity.last_submissions.is_empty()
        || activity.progress.history.totals.allocations > 0
        || activity.failures.fatal.is_some()
}

impl MemberProcess {
    pub fn new(identity: MemberIdentity) -> Self {
        Self {
            claimed_until: identity.seen_at,
            identity,
            totals: MemberTotals::default(),
            forgotten: MemberTotals::default(),
            earlier_steps: None,
            gpus: Vec::new(),
            activity: RoundActivity::default(),
            stuck_since: None,
            ending: None,
            is_present: false,
            released: Vec::new(),
        }
    }

    pub fn ended_at(&self) -> Option<f64> {
        self.ending.as_ref().map(|ending| ending.ended_at)
    }

    pub fn begin_round(&mut self) {
        self.is_present = false;
        self.activity = RoundActivity { has_untraced_process: true, ..RoundActivity::default() };
        // The GPUs stay until the process is told of again, in case this is its last round.
        self.gpus.iter_mut().for_each(|gpu| gpu.listing = None);
    }

    fn note_presence(&mut self) {
        if !std::mem::replace(&mut self.is_present, true) && self.ending.is_none() {
            self.gpus.clear();
        }
    }

    /// `has_unseen_past` says whether the process is older than the probes.
    pub fn take_traced(
        &mut self,
        process: &TracedProcess,
        has_unseen_past: bool,
        shared: &SharedState,
    ) {
        self.note_presence();
        self.identity.workload = process.identity.workload.clone();
        let has_probes = process.coverage.is_traced() && !process.activity.has_lost_probes;
        self.activity.has_traced_process = has_probes;
        self.activity.has_untraced_process = !has_probes;
        self.activity.has_unseen_past = has_unseen_past;
        if !process.is_excluded() {
            self.take_totals(process, shared);
            self.take_gpus(process, shared);
        }
        if let Some(exited_at) = process.exit_event_at.or(process.exited_at) {
            let ended_at = exited_at.as_secs_f64();
            let stuck_seconds = self.stuck_since.map(|since| ended_at - since);
            let ending = ending::of_exit(process, stuck_seconds, shared);
            self.end(ended_at, ending);
        }
    }

    fn take_totals(&mut self, process: &TracedProcess, shared: &SharedState) {
        let history = &process.activity.progress.history;
        let now = process.exit_event_at.unwrap_or(shared.clock.now);
        let steps = history.steps.map(|steps| {
            let fetching = steps.fetching_since.map(|since| now.saturating_sub(since));
            JobSteps {
                count: steps.steps,
                timed_count: steps.timed_steps,
                timed_seconds: steps.step_time.as_secs_f64(),
                unseen_seconds: steps.unseen_time.as_secs_f64(),
                data_wait_seconds: (steps.data_wait + fetching.unwrap_or_default()).as_secs_f64(),
            }
        });
        let launches = process.earlier_launches + history.totals.launches;
        let totals = MemberTotals {
            launches: (process.activity.uses_cuda || launches > 0).then_some(launches),
            kernels: process.activity.kernel_launches.clone(),
            steps: steps.or(self.totals.steps),
            gpu_wait_seconds: history.totals.waited.as_secs_f64(),
        };
        let before = std::mem::replace(&mut self.totals, totals);
        let data_wait = |totals: &MemberTotals| totals.steps.unwrap_or_default().data_wait_seconds;
        let activity = &mut self.activity;
        activity.launches = launches.saturating_sub(before.launches.unwrap_or(0));
        activity.data_wait_seconds = (data_wait(&self.totals) - data_wait(&before)).max(0.0);
        activity.gpu_wait_seconds =
            (self.totals.gpu_wait_seconds - before.gpu_wait_seconds).max(0.0);
        activity.launch_run = history.last_launch.map(|last| TimeSpan {
            start: process.activity.progress.run_began.as_secs_f64(),
            end: last.as_secs_f64(),
        });
        let has_moved_on = |since: &mut f64| {
            history.last_progress.is_some_and(|progress| progress.as_secs_f64() > *since + 1.0)
        };
        self.stuck_since.take_if(has_moved_on);
    }

    fn take_gpus(&mut self, process: &TracedProcess, shared: &SharedState) {
        let released_before = std::mem::take(&mut self.released);
        let on_device = process.driver.memory.usage.iter();
        let on_device = on_device.filter(|usage| usage.location.kind == MemoryKind::Device);
        let submissions = &process.activity.last_submissions;
        let mut ordinals: Vec<Ordinal> = process.driver.contexts.used_devices().map(Some).collect();
        if ordinals.is_empty() && has_used_gpu(process) {
            ordinals.push(None);
        }
        let is_on_one = ordinals.len() == 1;
        for ordinal in ordinals {
            let uuid = shared.gpus.uuid_or_only(process.gpu(ordinal));
            let is_here = |device: Ordinal| is_on_one || device == ordinal;
            let last = submissions.iter().filter(|(device, _)| is_here(*device)).map(|(_, at)| *at);
            let usage = on_device.clone().filter(|usage| is_here(usage.location.device));
            let last = last.max().map(|at| at.saturating_sub(shared.clock.unix_offset));
            let is_held =
                |device| process.driver.contexts.held_devices().any(|held| held == device);
            if ordinal.is_some_and(|device| !is_held(device)) {
                // The round in which the last context goes is still counted.
                let earlier = released_before
                    .iter()
                    .find(|gpu| gpu.ordinal == ordinal && last <= Some(gpu.at));
                let at = earlier.map_or(shared.clock.now, |gpu| gpu.at);
                self.released.push(ReleasedGpu { ordinal, uuid: uuid.clone(), at });
                if earlier.is_some() {
                    continue;
                }
            }
            let gpu = self.on_gpu(uuid, ordinal);
            gpu.last_submission = last.map(|at| at.as_secs_f64());
            gpu.live_bytes =
                usage.clone().map(|usage| usage.live_bytes).reduce(u64::saturating_add);
            gpu.peak_bytes = usage.map(|usage| usage.peak_bytes).max();
        }
    }

    fn on_gpu(&mut self, uuid: Option<Arc<str>>, ordinal: Ordinal) -> &mut MemberGpu {
        let is_same =
            |gpu: &MemberGpu| gpu.part.uuid == uuid && (uuid.is_some() || gpu.ordinal == ordinal);
        match self.gpus.iter().position(is_same) {
            Some(index) => &mut self.gpus[index],
            None => {
                let part = GpuPart { uuid, instance: None };
                self.gpus.push_mut(MemberGpu { part, ordinal, ..MemberGpu::default() })
            }
        }
    }

    /// This comes after [`Self::take_traced`]. A list can be older than the process's exit.
    pub fn take_listed(&mut self, listed: &DeviceProcess, device: &Device) {
        self.note_presence();
        let Some(uuid) = device.identity.uuid.as_deref() else { return };
        let has_left =
            |gpu: &ReleasedGpu| gpu.uuid.as_deref() == Some(uuid) && device.read_at < gpu.at;
        let is_counted = self.gpus.iter().any(|gpu| gpu.part.uuid.as_deref() == Some(uuid));
        if !is_counted && self.released.iter().any(has_left) {
            return;
        }
        // The list has all its GPUs, so a device that the probes could not tell is one of them.
        let unknown = self.gpus.extract_if(.., |gpu| gpu.part.uuid.is_none());
        let last_submission = unknown.filter_map(|gpu| gpu.last_submission).reduce(f64::max);
        let gpu = self.on_gpu(Some(uuid.into()), None);
        gpu.last_submission = gpu.last_submission.or(last_submission);
        gpu.part.instance = device.gpu_instance_of(listed);
        gpu.listing = Some((listed.memory_bytes, listed.utilization));
    }

    /// Ends a process that only NVML knew, if all its GPUs have given lists without it.
    pub fn end_if_unlisted(&mut self, readings: &[&Device]) {
        let listed_at = |gpu: &MemberGpu| {
            let mut with_list = readings.iter().filter(|reading| reading.processes.is_some());
            let reading = with_list
                .find(|reading| reading.identity.uuid.as_deref() == gpu.part.uuid.as_deref());
            reading.map(|reading| reading.read_at)
        };
        if self.is_present || self.ending.is_some() {
            return;
        }
        let Some(at) = self.gpus.iter().map(listed_at).min().flatten() else { return };
        let at = at.as_secs_f64();
        let MemberIdentity { id, comm, .. } = &self.identity;
        let evidence =
            format!("process {} ({comm}) left its GPU, and no probe saw it exit", id.pid);
        self.end(at, ending::of_kind(EndingKind::Unknown, evidence));
    }

    fn end(&mut self, ended_at: f64, ending: JobEnding) {
        self.ending =
            Some(ProcessEnding { started_at: self.identity.started_at, ended_at, ending });
    }

    /// Leaves out of the job's record what the process has done so far.
    pub fn forget_counts(&mut self) {
        self.forgotten = self.totals.clone();
    }

    pub fn launches(&self) -> Option<u64> {
        Some(self.totals.launches?.saturating_sub(self.forgotten.launches.unwrap_or(0)))
    }

    pub fn kernels(&self, limit: usize) -> impl Iterator<Item = (&str, u64)> {
        let forgotten = self.forgotten.kernels.top(usize::MAX);
        self.totals.kernels.top(limit).into_iter().map(move |(name, launches)| {
            let before = forgotten.iter().find(|(other, _)| *other == name);
            (name, launches.saturating_sub(before.map_or(0, |(_, launches)| *launches)))
        })
    }

    /// The steps of the job as this process has them, with those from before it started.
    pub fn job_steps(&self) -> Option<JobSteps> {
        let (own, earlier) = (self.totals.steps?, self.earlier_steps.unwrap_or_default());
        let forgotten = self.forgotten.steps.unwrap_or_default();
        Some(JobSteps {
            count: earlier.count + own.count.saturating_sub(forgotten.count),
            timed_count: earlier.timed_count
                + own.timed_count.saturating_sub(forgotten.timed_count),
            timed_seconds: earlier.timed_seconds
                + (own.timed_seconds - forgotten.timed_seconds).max(0.0),
            data_wait_seconds: earlier.data_wait_seconds
                + (own.data_wait_seconds - forgotten.data_wait_seconds).max(0.0),
            unseen_seconds: earlier.unseen_seconds
                + (own.unseen_seconds - forgotten.unseen_seconds).max(0.0),
        })
    }
}
