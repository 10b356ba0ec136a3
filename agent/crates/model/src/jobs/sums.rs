//! The sums of many jobs' records, as `warpwatch jobs --by` prints them.

use std::collections::BTreeSet;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::record::JobRecord;
use super::usage::GpuTimeUse;

/// A figure is `None` if no record had it. The default is the sum of no records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSums {
    /// The number of records, so a job counts once for each of its hosts.
    pub jobs: u64,
    /// How many of those have not ended.
    pub running_jobs: u64,
    pub hostnames: BTreeSet<String>,
    /// The first start.
    pub start_timestamp_seconds: Option<f64>,
    /// The last end, for which a running job has the latest time at which it was seen.
    pub last_timestamp_seconds: Option<f64>,
    pub held_gpu_seconds: f64,
    pub busy_gpu_seconds: Option<f64>,
    pub energy_joules: Option<f64>,
    pub launches: Option<u64>,
    pub steps: Option<u64>,
    pub duration_seconds: f64,
    pub unobserved_seconds: f64,
    pub time_use_seconds: GpuTimeUse,
    /// Whether any of the time or the energy is a share of a GPU's.
    pub is_estimate: bool,
}

impl JobSums {
    pub fn of(record: &JobRecord) -> Self {
        let mut time_use_seconds = GpuTimeUse::default();
        record.gpus.iter().for_each(|gpu| time_use_seconds.add(&gpu.time_use_seconds));
        Self {
            jobs: 1,
            running_jobs: record.end_timestamp_seconds.is_none().into(),
            hostnames: [record.hostname.clone()].into(),
            start_timestamp_seconds: Some(record.start_timestamp_seconds),
            last_timestamp_seconds: Some(record.last_timestamp_seconds()),
            held_gpu_seconds: record.held_gpu_seconds(),
            busy_gpu_seconds: record.busy_gpu_seconds(),
            energy_joules: record.energy_joules(),
            launches: record.launches,
            steps: record.steps.and_then(|steps| steps.known_count()),
            duration_seconds: record.duration_seconds(),
            unobserved_seconds: record.unobserved_seconds.min(record.duration_seconds()),
            time_use_seconds,
            is_estimate: record.is_estimate(),
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.jobs = self.jobs.saturating_add(more.jobs);
        self.running_jobs = self.running_jobs.saturating_add(more.running_jobs);
        self.hostnames.extend(more.hostnames.iter().cloned());
        combine(&mut self.start_timestamp_seconds, more.start_timestamp_seconds, f64::min);
        combine(&mut self.last_timestamp_seconds, more.last_timestamp_seconds, f64::max);
        self.held_gpu_seconds += more.held_gpu_seconds;
        combine(&mut self.busy_gpu_seconds, more.busy_gpu_seconds, f64::add);
        combine(&mut self.energy_joules, more.energy_joules, f64::add);
        combine(&mut self.launches, more.launches, u64::saturating_add);
        combine(&mut self.steps, more.steps, u64::saturating_add);
        self.duration_seconds += more.duration_seconds;
        self.unobserved_seconds += more.unobserved_seconds;
        self.time_use_seconds.add(&more.time_use_seconds);
        self.is_estimate |= more.is_estimate;
    }

    /// The share of the jobs' time in which the agent watched them.
    pub fn observed_ratio(&self) -> f64 {
        match self.duration_seconds {
            0.0 => 1.0,
            duration => (1.0 - self.unobserved_seconds / duration).clamp(0.0, 1.0),
        }
    }
}

fn combine<T: Copy>(known: &mut Option<T>, more: Option<T>, operation: impl Fn(T, T) -> T) {
    *known = known.iter().copied().chain(more).reduce(operation);
}

/// The sums of the records that have one value of a [`JobGrouping`](super::JobGrouping).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobGroup {
    /// This is `None` for the records that have no such value.
    pub value: Option<String>,
    pub sums: JobSums,
}
