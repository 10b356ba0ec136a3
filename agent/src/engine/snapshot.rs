//! Everything that the agent knows at one moment. Every output renders one of these.

use std::sync::Arc;

use super::losses::Losses;
use super::workloads::Totals;
use super::{Counters, ProcessLabels};
use crate::devices::{Gpu, Resident};
use crate::probes::Attachments;
use crate::source::{Source, Status};

#[derive(Debug, Default)]
pub struct Snapshot {
    pub hostname: Arc<str>,
    pub sources: Vec<(Source, Status)>,
    pub gpus: Vec<Gpu>,
    /// From NVML.
    pub usage: Vec<(ProcessLabels, Usage)>,
    /// From the probes.
    pub processes: Vec<(ProcessLabels, Counters)>,
    pub workloads: Vec<Totals>,
    pub agent: Agent,
    pub losses: Losses,
}

#[derive(Clone, Debug, Default)]
pub struct Agent {
    pub events: u64,
    pub spilled: u64,
    pub attachments: Option<Attachments>,
    pub event_log_dropped: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub memory_bytes: Option<u64>,
    pub utilization: Option<f64>,
}

impl Usage {
    pub(super) fn add(&mut self, resident: &Resident) {
        if let Some(bytes) = resident.memory_bytes {
            self.memory_bytes = Some(self.memory_bytes.unwrap_or(0).saturating_add(bytes));
        }
        if let Some(ratio) = resident.utilization {
            *self.utilization.get_or_insert(0.0) += ratio;
        }
    }
}
