//! One workload's totals, which do not depend on any process staying alive.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use agent_common::event::direction;
use serde::{Deserialize, Serialize};

use super::counters::{CallCounters, Counters};
use super::records::RecordTotals;
use crate::custom_metric::CustomMetric;
use crate::histogram::{self, Histogram};
use crate::workload::{Workload, WorkloadInstance};

/// The `operation` labels of the histogram of host-side time.
pub const TIMED_OPERATIONS: [&str; 6] =
    ["launch", "graph_launch", "memcpy", "alloc", "free", "sync"];

/// All counters and histograms of one workload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkloadTotals {
    pub labels: Arc<Workload>,
    /// The latest run that had these labels.
    pub instance: Arc<WorkloadInstance>,
    /// The Unix time from which the workload's series count, unless they have a time of their own.
    pub created_at: Duration,
    pub by_gpu: Vec<GpuTotals>,
    /// The host-side times of calls, in the order of [`TIMED_OPERATIONS`].
    pub durations: [Histogram; TIMED_OPERATIONS.len()],
    /// The sizes of copies, indexed by [`direction`].
    pub copy_sizes: [Histogram; direction::COUNT],
    /// The durations of module loads: first of those that succeeded, and then of those that failed.
    pub loads: [Histogram; 2],
    pub compilations: BTreeMap<CompilationLabels, Histogram>,
    /// The times from the end of one training step to the end of the next, in each process.
    #[serde(default = "no_steps")]
    pub step_durations: Histogram,
    /// The key is the ioctl's command.
    pub ioctls: BTreeMap<Cow<'static, str>, CallCounters>,
    /// The custom metrics, in the order of the configuration.
    pub custom: Vec<Histogram>,
    pub records: RecordTotals,
}

impl WorkloadTotals {
    pub fn new(
        labels: Arc<Workload>,
        custom: &'static [CustomMetric],
        created_at: Duration,
    ) -> Self {
        Self {
            labels,
            instance: Arc::default(),
            created_at,
            by_gpu: Vec::new(),
            durations: std::array::from_fn(|_| Histogram::new(histogram::CALL_NS)),
            copy_sizes: std::array::from_fn(|_| Histogram::new(histogram::COPY_BYTES)),
            loads: std::array::from_fn(|_| Histogram::new(histogram::COMPILATION_NS)),
            compilations: BTreeMap::new(),
            step_durations: no_steps(),
            ioctls: BTreeMap::new(),
            custom: custom.iter().map(|metric| Histogram::new(&metric.bounds)).collect(),
            records: RecordTotals::default(),
        }
    }

    pub fn add_compilations(&mut self, labels: CompilationLabels, count: u64, duration_ns: u64) {
        let empty = || Histogram::new(histogram::COMPILATION_NS);
        self.compilations.entry(labels).or_insert_with(empty).record(count, duration_ns);
    }
}

fn no_steps() -> Histogram {
    Histogram::new(histogram::STEP_NS)
}

/// A workload's counters on one GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GpuTotals {
    pub uuid: Option<Arc<str>>,
    /// The Unix time from which these counters count.
    pub created_at: Duration,
    /// The totals of all the workload's processes, including those that have exited.
    pub all: Counters,
    /// The share of `all` that is in no process's own series. It is exported as `pid="other"`.
    pub without_process_series: Option<Box<Counters>>,
    /// There is one slot for each kernel name that the workload may have. A slot is empty until
    /// its kernel has been launched on this GPU.
    pub kernels: Vec<Option<KernelSeries>>,
}

/// One workload's launches of one kernel on one GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelSeries {
    /// The kernel's short name, `unknown` or `other`.
    pub name: Arc<str>,
    /// The Unix time from which these counters count.
    pub created_at: Duration,
    pub launches: u64,
    /// The total number of GPU threads in the launches.
    pub threads: u128,
}

/// The labels of one histogram of compilation times.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CompilationLabels {
    pub program: Option<Arc<str>>,
    pub uuid: Option<Arc<str>>,
    pub failed: bool,
}
