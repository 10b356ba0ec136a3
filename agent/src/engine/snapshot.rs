//! Everything that the agent knows at one moment. Every output renders one of these.

use std::sync::Arc;

use super::losses::Losses;
use super::{Counters, Gauges, ProcessLabels, Totals};
use crate::config::CustomMetric;
use crate::devices::Gpu;
use crate::probes::Attachments;
use crate::source::{Source, Status};

#[derive(Debug)]
pub struct Snapshot {
    pub hostname: Arc<str>,
    pub sources: Vec<(Source, Status)>,
    pub gpus: Vec<Gpu>,
    pub gauges: Vec<(ProcessLabels, Gauges)>,
    pub processes: Vec<(ProcessLabels, Counters)>,
    pub workloads: Vec<Totals>,
    pub custom_metrics: &'static [CustomMetric],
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

impl Agent {
    /// Whether waits and allocations have return probes.
    pub fn sees_returns(&self) -> bool {
        self.attachments
            .as_ref()
            .is_some_and(|attachments| attachments.results != crate::config::Results::None)
    }
}
