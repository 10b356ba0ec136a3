//! One job's hold on one GPU, or on one MIG instance.

use std::sync::Arc;

use warpwatch_model::jobs::{JobGpu, WorkloadUsage};
use warpwatch_model::workload::Workload;

use super::sharing::GpuShare;
use super::span::{self, TimeSpan};
use super::time_use::{RoundActivity, TimeUseTracker};

/// Jobs that only follow each other overlap a little, since polls and scans see an end late.
const SHARED_FROM_RATIO: f64 = 0.01;
/// A fault can end a process this long before it is reported.
const FAULT_REPORT_SECONDS: f64 = 2.0;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuPart {
    /// `None` stands for all of a job's GPUs that cannot be told.
    pub uuid: Option<Arc<str>>,
    /// The id of the MIG GPU instance.
    pub instance: Option<u32>,
}

/// What the job claims in the current round.
#[derive(Default)]
pub struct RoundClaim {
    pub held: Vec<TimeSpan>,
    /// The part of `held` in which it had a process there.
    pub used: Vec<TimeSpan>,
    pub activity: RoundActivity,
    /// Whether one of its processes is on the GPU at the round's end.
    pub has_process: bool,
    /// Whether the latest poll was made while one was, and the sum of NVML's figures for those.
    pub was_polled: bool,
    pub utilization: Option<f64>,
    pub listed_bytes: Option<u64>,
    pub allocated_bytes: Option<u64>,
    /// The most that one of its processes has ever had allocated there.
    pub peak_bytes: Option<u64>,
    /// How many GPUs the entry without a UUID stands for.
    pub unknown_gpus: usize,
}

/// The time that has not had its share of the GPU's energy yet.
#[derive(Clone, Copy, Default)]
pub struct UnpricedTime {
    pub held_seconds: f64,
    /// The busy time, and the time of processes that no poll has seen.
    pub used_seconds: f64,
}

pub struct HeldGpu {
    pub part: GpuPart,
    /// Its counters are this workload's. A pod's containers have GPUs of their own.
    pub workload: Arc<Workload>,
    pub figures: JobGpu,
    pub claim: RoundClaim,
    /// The first time that this agent has counted, and the time up to which it has.
    counted_from: Option<f64>,
    pub counted_until: f64,
    pub unpriced: UnpricedTime,
    pub has_had_process: bool,
    /// Whether a poll has found one of its processes there.
    has_been_polled: bool,
    has_had_work: bool,
    /// The job's power for each second that it holds, by which unpriced time is estimated.
    pub watts: Option<f64>,
    /// The share of the part's time that the job's processes kept busy at the latest poll.
    busy_ratio: Option<f64>,
    /// The held time of processes that no poll has seen yet. The next poll speaks for it.
    unpolled_seconds: f64,
    shared_seconds: f64,
    time_use: TimeUseTracker,
    /// The figures that the workload's counters have had, or that an earlier agent counted.
    credited: JobGpu,
}

impl HeldGpu {
    pub fn new(part: GpuPart, workload: Arc<Workload>) -> Self {
        let uuid = part.uuid.as_deref().map(str::to_owned);
        let figures = JobGpu { uuid, gpu_instance: part.instance, ..JobGpu::default() };
        Self { time_use: TimeUseTracker::default(), ..Self::continuing(figures, workload) }
    }

    pub fn continuing(stored: JobGpu, workload: Arc<Workload>) -> Self {
        Self {
            part: GpuPart {
                uuid: stored.uuid.as_deref().map(Arc::from),
                instance: stored.gpu_instance,
            },
            workload,
            claim: RoundClaim::default(),
            counted_from: None,
            counted_until: 0.0,
            unpriced: UnpricedTime::default(),
            has_had_process: false,
            has_been_polled: false,
            has_had_work: false,
            watts: None,
            busy_ratio: None,
            unpolled_seconds: 0.0,
            shared_seconds: 0.0,
            time_use: TimeUseTracker::continuing(stored.time_use_seconds),
            credited: stored.clone(),
            figures: stored,
        }
    }

    /// Cuts from the claim what has been counted, and all before `earliest`.
    pub fn merge_claim(&mut self, earliest: f64) {
        let earliest = earliest.max(self.counted_until);
        span::merge(&mut self.claim.held, earliest);
        span::merge(&mut self.claim.used, earliest);
    }

    /// Whether a poll would give a new job its first busy time, or one that has ended its last energy.
    pub fn needs_poll(&self, has_ended: bool) -> bool {
        let is_new = self.has_had_process && !self.has_been_polled;
        self.unpriced.held_seconds > 0.0 && (is_new || has_ended)
    }

    pub fn may_have_met_fault_at(&self, reported_at: f64) -> bool {
        self.counted_from.is_some_and(|from| from <= reported_at)
            && reported_at <= self.counted_until + FAULT_REPORT_SECONDS
    }

    pub fn busy_ratio(&self) -> Option<f64> {
        self.busy_ratio
    }

    pub fn note_poll(&mut self, polled_at: f64, busy_ratio: Option<f64>) {
        self.busy_ratio = busy_ratio;
        let unpolled_seconds = std::mem::take(&mut self.unpolled_seconds);
        if let Some(ratio) = busy_ratio {
            *self.figures.busy_seconds.get_or_insert(0.0) += ratio * unpolled_seconds;
            self.unpriced.used_seconds =
                (self.unpriced.used_seconds - (1.0 - ratio) * unpolled_seconds).max(0.0);
            self.time_use.note_poll(polled_at, ratio);
        }
    }

    /// Counts the round's claim. `size` is the part's fraction of a GPU.
    pub fn add(&mut self, share: GpuShare, size: f64) {
        let RoundClaim { held, used, activity, .. } = &self.claim;
        let (Some(first), Some(last)) = (held.first(), held.last()) else { return };
        let span = TimeSpan { start: first.start, end: last.end };
        let (held_seconds, busy_seconds) = (share.held_seconds * size, share.busy_seconds * size);
        self.counted_from.get_or_insert(span.start);
        self.counted_until = span.end;
        self.figures.held_seconds += held_seconds;
        self.shared_seconds += share.shared_seconds * size;
        self.unpriced.held_seconds += held_seconds;
        if self.busy_ratio.is_some() {
            *self.figures.busy_seconds.get_or_insert(0.0) += busy_seconds;
            self.unpriced.used_seconds += busy_seconds;
        } else {
            // A process that the probes see cannot have been busy before it gave the GPU work.
            let mut used = used.clone();
            if !activity.has_untraced_process && !activity.has_unseen_past && !self.has_had_work {
                let work_began = activity.launch_run.map_or(span.start, |run| run.start);
                span::merge(&mut used, if activity.has_submitted { work_began } else { f64::MAX });
            }
            let unpolled = held_seconds * span::total_seconds(&used) / span::total_seconds(held);
            self.unpolled_seconds += unpolled;
            self.unpriced.used_seconds += unpolled;
        }
        self.time_use.add(span, held_seconds, activity, self.busy_ratio);
    }

    pub fn end_round(&mut self) {
        let claim = std::mem::take(&mut self.claim);
        self.has_been_polled |= claim.was_polled;
        if claim.activity.has_submitted && !std::mem::replace(&mut self.has_had_work, true) {
            // A poll from before the job's first work says nothing about that.
            self.busy_ratio.take_if(|ratio| *ratio == 0.0);
            self.has_been_polled = self.busy_ratio.is_some();
        }
        let peak = &mut self.figures.peak_memory_bytes;
        *peak = (*peak).max(claim.listed_bytes).max(claim.allocated_bytes).max(claim.peak_bytes);
        if !claim.has_process {
            // The job's next process may do something else.
            self.busy_ratio = None;
        }
    }

    /// Adds to the workload's counters what they have not had yet.
    pub fn credit(&mut self, usage: &mut WorkloadUsage) {
        let add = |counter: &mut Option<f64>, now: Option<f64>, before: &mut Option<f64>| {
            if let Some(now) = now {
                *counter.get_or_insert(0.0) += now - before.replace(now).unwrap_or(0.0);
            }
        };
        let (figures, credited) = (&self.figures, &mut self.credited);
        usage.held_seconds += figures.held_seconds - credited.held_seconds;
        credited.held_seconds = figures.held_seconds;
        add(&mut usage.busy_seconds, figures.busy_seconds, &mut credited.busy_seconds);
        add(&mut usage.energy_joules, figures.energy_joules, &mut credited.energy_joules);
    }

    pub fn has_uncredited_use(&self) -> bool {
        let sums = |gpu: &JobGpu| (gpu.held_seconds, gpu.busy_seconds, gpu.energy_joules);
        sums(&self.figures) != sums(&self.credited)
    }

    /// The energy so far, with an estimate for the time since the last poll.
    fn energy_joules(&self) -> Option<f64> {
        let unpriced = self.watts.map(|watts| watts * self.unpriced.held_seconds);
        unpriced
            .filter(|joules| *joules > 0.0)
            .into_iter()
            .chain(self.figures.energy_joules)
            .reduce(|a, b| a + b)
    }

    /// No poll will price the time since the last one.
    pub fn settle_energy(&mut self) {
        self.figures.energy_joules = self.energy_joules();
        self.unpriced = UnpricedTime::default();
    }

    pub fn record(&self, has_ended: bool) -> JobGpu {
        let was_shared = self.shared_seconds > SHARED_FROM_RATIO * self.figures.held_seconds;
        JobGpu {
            is_estimate: self.figures.is_estimate
                || was_shared
                || (has_ended && self.unpolled_seconds > 0.0 && !self.has_been_polled),
            energy_joules: self.energy_joules(),
            time_use_seconds: self.time_use.totals(has_ended),
            ..self.figures.clone()
        }
    }
}
