//! What one workload has said about its own work on the GPU, through records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::histogram::Histogram;
use crate::records::RecordMetricId;

type Uuid = Option<Arc<str>>;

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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RecordLabels {
    /// The name of a kernel, or of a memory operation.
    pub name: Arc<str>,
    pub uuid: Uuid,
    pub failed: bool,
    pub is_from_profiler: bool,
}

/// A sum, or a mean that is weighted by the records' durations.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RecordValue {
    pub sum: f64,
    /// This is 0 for a sum.
    pub weight: f64,
    /// When the first of its records came, on the engine's clock.
    pub since: Duration,
}

impl RecordValue {
    pub fn get(&self) -> f64 {
        if self.weight == 0.0 { self.sum } else { self.sum / self.weight }
    }
}
