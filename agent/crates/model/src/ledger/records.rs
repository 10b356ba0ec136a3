//! The totals of the records in which one workload has reported its own work on the GPU.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::histogram::Histogram;
use crate::records::RecordMetricId;

/// A GPU's UUID, if it is known.
type Uuid = Option<Arc<str>>;

/// Everything that is kept of one workload's records of kernels, memory operations and windows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordTotals {
    /// The device-side times of kernels.
    pub kernels: BTreeMap<RecordLabels, Histogram>,
    /// The device-side times of memory operations, with their bytes if any record gave those.
    pub memory: BTreeMap<RecordLabels, (Histogram, Option<u128>)>,
    /// The key has the metric, the kernel or operation, and the GPU.
    pub values: BTreeMap<(RecordMetricId, Arc<str>, Uuid), RecordValue>,
    /// How many windows a profiler has covered on each GPU, and their nanoseconds.
    pub windows: BTreeMap<Uuid, (u64, u128)>,
}

/// The labels of one histogram of device-side times.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordLabels {
    /// The name of a kernel, or of a memory operation.
    pub name: Arc<str>,
    pub uuid: Uuid,
    pub failed: bool,
    /// Whether a profiler measured the times, and not the application's own timers.
    pub is_from_profiler: bool,
}

/// One metric's value from many records: a sum, or a mean that is weighted by their durations.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RecordValue {
    /// For a mean, this is the sum of each value times its weight.
    pub sum: f64,
    /// The total weight of a mean, which is 0 for a sum.
    pub weight: f64,
    /// When the first of the records arrived, on the engine's clock.
    pub since: Duration,
}

impl RecordValue {
    pub fn get(&self) -> f64 {
        if self.weight == 0.0 { self.sum } else { self.sum / self.weight }
    }
}
