//! The document of `/api/v1/health`, which `warpwatch status` prints. docs/reference/json.md explains it.

use serde::{Deserialize, Serialize};

use crate::finding::Finding;
use crate::host::HostLoad;
use crate::source::SourceState;

/// The overall state of the host. A worse verdict compares as greater.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum HealthVerdict {
    #[default]
    Healthy,
    Degraded,
    Failing,
}

impl HealthVerdict {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The host's verdict and its main figures. A figure is `None` if it is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub hostname: String,
    pub timestamp_seconds: f64,
    pub verdict: HealthVerdict,
    /// The worst reason comes first.
    pub reasons: Vec<String>,
    /// Everything that is wrong. The worst comes first.
    pub findings: Vec<Finding>,
    /// Each sentence says what cannot be judged, and why.
    pub unknowns: Vec<String>,
    pub paused: bool,
    pub host: HostLoad,
    pub gpus: GpuSummary,
    /// How many live processes use a device.
    pub processes: Option<usize>,
    /// How many of the processes are running or waiting.
    pub active_processes: Option<usize>,
    /// How many driver calls have begun and not returned.
    pub calls_in_flight: Option<usize>,
    /// The rate of failed driver calls over the last minute.
    pub errors_per_second: Option<f64>,
    /// The share that failed of the last minute's driver calls whose result was seen.
    pub error_ratio: Option<f64>,
    pub sources: Vec<SourceHealth>,
    pub exporters: Vec<ExporterHealth>,
}

/// The route gives this in place of [`Health`] when the engine does not answer. A client can parse
/// it as a `Health` in which everything else is unknown.
#[derive(Serialize)]
pub struct UnresponsiveHealth {
    pub verdict: HealthVerdict,
    pub reasons: [&'static str; 1],
    pub error: &'static str,
}

/// The totals over all GPUs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GpuSummary {
    pub count: Option<usize>,
    /// The mean utilization of the GPUs that report one.
    pub utilization_ratio: Option<f64>,
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
}

/// The state of one source of data, such as the probes or NVML.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceHealth {
    pub source: String,
    /// Whether the source is healthy or degraded, and so delivers data.
    pub up: bool,
    pub state: SourceState,
    /// A fixed word for alerts to match, or `None` if nothing is wrong.
    pub reason: Option<String>,
    /// A sentence for a person to read, with the remedy if there is one.
    pub detail: String,
}

/// How one exporter's deliveries have gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExporterHealth {
    pub exporter: String,
    pub endpoint: String,
    pub successes: u64,
    pub failures: u64,
    /// This field and those below it describe the last delivery that succeeded.
    pub families: Option<usize>,
    pub series: Option<usize>,
    pub duration_seconds: Option<f64>,
    pub last_success_timestamp_seconds: Option<f64>,
}
