//! The series of one process on one GPU.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::counters::Counters;
use crate::workload::Workload;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessLabels {
    /// `None` for the bucket of processes that have no series of their own.
    pub pid: Option<u32>,
    pub comm: String,
    pub workload: Arc<Workload>,
    pub uuid: Option<Arc<str>>,
    /// Above 0 only when a pid is used again while its last owner's equal labels are still shown.
    pub generation: u32,
}

impl ProcessLabels {
    pub fn new(pid: u32, comm: String, workload: Arc<Workload>, uuid: Option<Arc<str>>) -> Self {
        Self { pid: Some(pid), comm, workload, uuid, generation: 0 }
    }

    pub fn overflow(workload: Arc<Workload>, uuid: Option<Arc<str>>) -> Self {
        Self { pid: None, comm: "other".to_owned(), workload, uuid, generation: 0 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessSeries {
    pub labels: ProcessLabels,
    /// The Unix time from which its counters count.
    pub created_at: Duration,
    pub counters: Counters,
}
