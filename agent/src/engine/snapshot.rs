//! Everything that the agent knows at one moment. Every output renders one of these.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::error_rate::RecentErrors;
use super::exports::Exports;
use super::losses::Losses;
use super::recorder::Statistics;
use super::{Counters, Gauges, Holding, ProcessLabels, Totals, XidCount};
use crate::config::{CustomMetric, RecordMetric};
use crate::devices::Device;
use crate::host::HostLoad;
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
    pub record_metrics: &'static [RecordMetric],
    pub host: HostLoad,
    /// `None` if calls in flight cannot be seen.
    pub calls_in_flight: Option<usize>,
    pub recent_errors: RecentErrors,
    pub profiles: Statistics,
    pub traces: Statistics,
    pub agent: Agent,
    pub losses: Losses,
}

impl Snapshot {
    pub fn is_up(&self, source: Source) -> bool {
        self.sources.iter().any(|(one, status)| one.name() == source.name() && status.state.is_up())
    }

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
    pub records: RecordCounts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RecordCounts {
    pub taken: u64,
    pub refused: u64,
    pub values_left_out: u64,
}

impl Agent {
    /// Whether waits and allocations have return probes.
    pub fn sees_returns(&self) -> bool {
        self.attachments
            .as_ref()
            .is_some_and(|attachments| attachments.results != crate::config::Results::None)
    }
}
