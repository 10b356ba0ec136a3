//! The record of one job on one host, as the history stores it and `warpwatch jobs` prints it.

use serde::{Deserialize, Serialize};

use super::identity::{JobKey, JobOwner};
use super::usage::JobGpu;
use crate::workload::{Workload, WorkloadInstance};

pub const JOB_RECORD_VERSION: u32 = 1;

/// It is made of sums and maxima, so that records merge. A figure is `None` if it was never known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecord {
    /// No other record on any host has this id. Of two copies, the later `updated` one holds.
    pub id: String,
    pub key: JobKey,
    pub hostname: String,
    #[serde(rename = "labels", with = "crate::workload::as_labels")]
    pub workload: Workload,
    pub instance: WorkloadInstance,
    #[serde(flatten)]
    pub owner: JobOwner,
    /// The name of its first process that used a GPU.
    pub comm: Option<String>,
    /// How many of its processes have used a GPU, and the first few of them.
    pub processes: u64,
    pub pids: Vec<u32>,

    pub start_timestamp_seconds: f64,
    /// When it last held a GPU. This is `None` while it holds one.
    pub end_timestamp_seconds: Option<f64>,
    /// The time up to which the figures count.
    pub updated_timestamp_seconds: f64,
    /// Whether the record will not change again. Until then, another process can continue the job.
    pub is_final: bool,
    /// The time since its start in which the agent did not watch it, and the first few such times.
    pub unobserved_seconds: f64,
    pub gaps: Vec<ObservationGap>,

    pub gpus: Vec<JobGpu>,
    /// The launches of kernels and of graphs.
    pub launches: Option<u64>,
    pub steps: Option<JobSteps>,
    /// The most launched comes first.
    pub top_kernels: Vec<KernelCount>,
    /// This is `None` while it holds a GPU.
    pub ending: Option<JobEnding>,
}

impl JobRecord {
    /// Its end, or else the latest time at which it was seen to run.
    pub fn last_timestamp_seconds(&self) -> f64 {
        self.end_timestamp_seconds.unwrap_or(self.updated_timestamp_seconds)
    }

    pub fn duration_seconds(&self) -> f64 {
        (self.last_timestamp_seconds() - self.start_timestamp_seconds).max(0.0)
    }

    pub fn held_gpu_seconds(&self) -> f64 {
        self.gpus.iter().fold(0.0, |sum, gpu| sum + gpu.held_seconds)
    }

    pub fn busy_gpu_seconds(&self) -> Option<f64> {
        self.gpus.iter().filter_map(|gpu| gpu.busy_seconds).reduce(|a, b| a + b)
    }

    pub fn energy_joules(&self) -> Option<f64> {
        self.gpus.iter().filter_map(|gpu| gpu.energy_joules).reduce(|a, b| a + b)
    }

    pub fn is_estimate(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.is_estimate)
    }

    /// The share of its time in which the agent watched it.
    pub fn observed_ratio(&self) -> f64 {
        match self.duration_seconds() {
            0.0 => 1.0,
            duration => (1.0 - self.unobserved_seconds / duration).clamp(0.0, 1.0),
        }
    }
}

/// A time in which the agent was stopped or paused, or had not started yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObservationGap {
    pub start_timestamp_seconds: f64,
    pub end_timestamp_seconds: f64,
}

/// The steps of the rank that has taken most. The times are the host's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSteps {
    pub count: u64,
    /// How many of the steps have a duration, and the sum of those.
    pub timed_count: u64,
    pub timed_seconds: f64,
    pub data_wait_seconds: f64,
    /// The time in which its steps were not seen. The count and the data wait lack what happened then.
    pub unseen_seconds: f64,
}

impl JobSteps {
    /// This is `None` if the count may lack more than a hundredth of the steps.
    pub fn known_count(&self) -> Option<u64> {
        (self.unseen_seconds <= self.timed_seconds / 100.0).then_some(self.count)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelCount {
    pub name: String,
    pub launches: u64,
}

/// Why a job ended. Of its processes' endings, the earliest kind here is the job's.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EndingKind {
    /// A GPU that it held had a fault of the host's just before.
    GpuFault,
    FatalError,
    OutOfMemory,
    /// It was stuck when it ended.
    Hang,
    /// A process exited with a status other than 0.
    Failed,
    /// A signal ended a process.
    Killed,
    /// Its processes exited with status 0.
    Completed,
    /// It gave back GPUs on which it never had a process.
    Released,
    /// The exit was not seen, or a newer agent has written a kind that this build does not know.
    #[default]
    #[serde(other)]
    Unknown,
}

impl EndingKind {
    /// The lowest is the job's ending. Plain failures rank alike, since the first of them is the
    /// cause and the rest follow from it.
    pub fn precedence(self) -> Self {
        if self == Self::Killed { Self::Failed } else { self }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobEnding {
    pub kind: EndingKind,
    /// The process whose ending this is.
    pub pid: Option<u32>,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    /// Each sentence says what was observed.
    pub evidence: Vec<String>,
}

/// The records that have changed since the last batch. Each replaces the stored one with its id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobBatch {
    /// Each batch has a higher number than the one before.
    pub sequence: u64,
    /// Whether the engine has had [`Input::OpenJobs`](crate::messages::Input::OpenJobs). Until then
    /// a running job may be the continuation of a stored one, so only final records may be stored.
    pub continues_history: bool,
    pub records: Vec<JobRecord>,
}
