//! The series of one process on one GPU.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::counters::Counters;
use crate::workload::Workload;

/// The labels of one process's series on one GPU.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessLabels {
    /// This is `None` in the shared series of the processes that have none of their own.
    pub pid: Option<u32>,
    pub comm: String,
    pub workload: Arc<Workload>,
    /// The GPU's UUID, if it is known.
    pub uuid: Option<Arc<str>>,
    /// This is above 0 only if a pid is reused while the earlier process's equal labels are still
    /// shown.
    pub generation: u32,
}

impl ProcessLabels {
    pub fn new(pid: u32, comm: String, workload: Arc<Workload>, uuid: Option<Arc<str>>) -> Self {
        Self { pid: Some(pid), comm, workload, uuid, generation: 0 }
    }

    /// Returns the labels of the shared series, which is exported as `pid="other"`.
    pub fn overflow(workload: Arc<Workload>, uuid: Option<Arc<str>>) -> Self {
        Self { pid: None, comm: "other".to_owned(), workload, uuid, generation: 0 }
    }
}

/// The counters of one process on one GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessSeries {
    pub labels: ProcessLabels,
    /// The Unix time from which the counters count.
    pub created_at: Duration,
    pub counters: Counters,
}

impl ProcessSeries {
    /// Whether both are readings of one series. One that expires and comes back is a new series.
    pub fn is_same_series(&self, other: &Self) -> bool {
        self.labels == other.labels && self.created_at == other.created_at
    }
}
