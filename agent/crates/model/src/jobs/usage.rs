//! What a job has used of one GPU.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::workload::Workload;

/// Where the held time went. The fields are GPU-seconds, and add up to the held time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuTimeUse {
    /// The job had the GPU and has given it no work at all.
    pub never_used: f64,
    pub before_first_kernel: f64,
    pub working: f64,
    /// This is the host's time in a data loader's fetch.
    pub waiting_for_data: f64,
    pub idle: f64,
    pub stuck: f64,
    pub after_last_kernel: f64,
    /// Neither the probes nor NVML could tell what the job did.
    pub unknown: f64,
}

impl GpuTimeUse {
    pub fn add(&mut self, more: &Self) {
        self.never_used += more.never_used;
        self.before_first_kernel += more.before_first_kernel;
        self.working += more.working;
        self.waiting_for_data += more.waiting_for_data;
        self.idle += more.idle;
        self.stuck += more.stuck;
        self.after_last_kernel += more.after_last_kernel;
        self.unknown += more.unknown;
    }
}

/// One job's use of one GPU. A figure is `None` if it was never known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobGpu {
    /// One entry without a UUID stands for all the job's GPUs that could not be told.
    pub uuid: Option<String>,
    /// The MIG GPU instance, if the job had only that part of the GPU.
    pub gpu_instance: Option<u32>,
    pub model: Option<String>,
    /// Whether the kubelet or Slurm gave it to the job.
    pub is_assigned: bool,
    /// Whether the time or the energy is a share of the GPU's, as when jobs had it together.
    pub is_estimate: bool,
    /// The time in which it was assigned to the job or had one of the job's processes.
    pub held_seconds: f64,
    /// The part of that in which it ran the job's kernels, by NVML's utilization.
    pub busy_seconds: Option<f64>,
    pub energy_joules: Option<f64>,
    /// The held time in which the job was alone on the GPU, and the GPU reported its activity.
    pub activity_seconds: f64,
    /// These two divided by `activity_seconds` are the mean activities.
    pub sm_active_seconds: Option<f64>,
    pub tensor_active_seconds: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    pub total_memory_bytes: Option<u64>,
    pub time_use_seconds: GpuTimeUse,
}

/// What one workload has used of one GPU since the series was created. These are the same sums as
/// in the jobs' records.
#[derive(Clone, Debug, Default)]
pub struct WorkloadUsage {
    pub workload: Arc<Workload>,
    pub uuid: Option<Arc<str>>,
    /// The Unix time from which the counters count.
    pub created_at: Duration,
    pub held_seconds: f64,
    pub busy_seconds: Option<f64>,
    pub energy_joules: Option<f64>,
}
