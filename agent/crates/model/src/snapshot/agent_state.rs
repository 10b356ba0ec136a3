//! The snapshot as a whole, and the figures about the agent itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::gauges::ProcessGauges;
use super::rows::{AssignedDevice, RecentErrors, RecordingStatistics, XidCount};
use crate::custom_metric::{CustomMetric, RecordMetric};
use crate::device::{Device, DeviceClass};
use crate::exports::ExporterTable;
use crate::host::HostLoad;
use crate::ledger::{Ledger, ProcessLabels};
use crate::losses::Losses;
use crate::probes::{ProbeState, ResultsMode};
use crate::source::{Source, SourceStatus};

#[derive(Debug)]
pub struct Snapshot {
    pub hostname: Arc<str>,
    /// In Unix time.
    pub taken_at: Duration,
    pub sources: Vec<(Source, SourceStatus)>,
    /// These are sorted by their class and vendor.
    pub devices: Vec<Device>,
    pub xids: Vec<XidCount>,
    /// Each comes with the number of devices or shares in it.
    pub assigned_devices: BTreeMap<AssignedDevice, u64>,
    pub gauges: Vec<(ProcessLabels, ProcessGauges)>,
    /// The gauges of processes on NPUs, whose metrics have other names.
    pub npu_gauges: Vec<(ProcessLabels, ProcessGauges)>,
    pub ledger: Ledger,
    pub custom_metrics: &'static [CustomMetric],
    pub record_metrics: &'static [RecordMetric],
    pub host: HostLoad,
    /// `None` if calls in flight cannot be seen.
    pub calls_in_flight: Option<usize>,
    pub recent_errors: RecentErrors,
    pub profiles: RecordingStatistics,
    pub traces: RecordingStatistics,
    pub agent: AgentStatistics,
    pub losses: Losses,
}

impl Snapshot {
    pub fn devices_of(&self, class: DeviceClass) -> impl Iterator<Item = &Device> + Clone {
        self.devices.iter().filter(move |device| device.kind.class == class)
    }

    pub fn is_up(&self, source: &Source) -> bool {
        self.sources.iter().any(|(one, status)| one == source && status.state.is_up())
    }

    pub fn is_paused(&self) -> bool {
        self.sources.iter().any(|(_, status)| status.is_paused())
    }
}

#[derive(Clone, Debug, Default)]
pub struct AgentStatistics {
    /// In Unix time.
    pub started_at: Option<Duration>,
    pub exports: ExporterTable,
    pub events: u64,
    pub spilled: u64,
    pub probes: Option<ProbeState>,
    pub event_log_dropped: Option<u64>,
    /// By map.
    pub map_entries: Vec<(String, usize)>,
    pub nvml_poll_time: Option<Duration>,
    pub records: RecordCounts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RecordCounts {
    pub taken: u64,
    pub refused: u64,
    pub values_left_out: u64,
}

impl AgentStatistics {
    /// Whether waits and allocations have return probes.
    pub fn sees_returns(&self) -> bool {
        self.probes.as_ref().is_some_and(|probes| probes.results != ResultsMode::None)
    }
}
