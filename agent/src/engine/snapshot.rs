//! Everything that the agent knows at one moment. Every output renders one of these.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::exports::Exports;
use super::losses::Losses;
use super::{Counters, Gauges, Holding, ProcessLabels, Totals, XidCount};
use crate::config::CustomMetric;
use crate::devices::Device;
use crate::probes::Attachments;
use crate::source::{Source, Status};

#[derive(Debug)]
pub struct Snapshot {
    pub hostname: Arc<str>,
    /// In Unix time.
    pub taken_at: Duration,
    pub sources: Vec<(Source, Status)>,
    pub gpus: Vec<Device>,
    pub npus: Vec<Device>,
    pub xids: Vec<XidCount>,
    pub holdings: BTreeMap<Holding, u64>,
    pub gauges: Vec<(ProcessLabels, Gauges)>,
    pub npu_gauges: Vec<(ProcessLabels, Gauges)>,
    pub processes: Vec<(ProcessLabels, Counters)>,
    pub workloads: Vec<Totals>,
    pub custom_metrics: &'static [CustomMetric],
    pub agent: Agent,
    pub losses: Losses,
}

impl Snapshot {
    pub fn is_paused(&self) -> bool {
        self.sources.iter().any(|(_, status)| status.is_paused())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Agent {
    /// In Unix time.
    pub started_at: Option<Duration>,
    pub exports: Exports,
    pub events: u64,
    pub spilled: u64,
    pub attachments: Option<Attachments>,
    pub event_log_dropped: Option<u64>,
    /// By map.
    pub map_entries: Vec<(&'static str, usize)>,
    pub nvml_poll_time: Option<Duration>,
}

impl Agent {
    /// Whether waits and allocations have return probes.
    pub fn sees_returns(&self) -> bool {
        self.attachments
            .as_ref()
            .is_some_and(|attachments| attachments.results != crate::config::Results::None)
    }
}
