//! The document of `/api/v1/health`, which `warpwatch status` prints. docs/live.md explains it.

use serde::{Deserialize, Serialize};

use crate::host::HostLoad;
use crate::source::SourceState;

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

/// A figure is `None` where it is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub hostname: String,
    pub timestamp_seconds: f64,
    pub verdict: HealthVerdict,
    /// The worst reason comes first.
    pub reasons: Vec<String>,
    pub paused: bool,
    pub host: HostLoad,
    pub gpus: GpuSummary,
    pub processes: Option<usize>,
    /// How many of the processes are running or waiting.
    pub active_processes: Option<usize>,
    pub calls_in_flight: Option<usize>,
    /// This and the ratio are of the driver calls of the last minute whose result was seen.
    pub errors_per_second: Option<f64>,
    pub error_ratio: Option<f64>,
    pub sources: Vec<SourceHealth>,
    pub exporters: Vec<ExporterHealth>,
}

/// What the route gives in place of [`Health`] when the engine does not answer. It can be read as
/// one, with everything else unknown.
#[derive(Serialize)]
pub struct StuckHealth {
    pub verdict: HealthVerdict,
    pub reasons: [&'static str; 1],
    pub error: &'static str,
}

/// All GPUs together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GpuSummary {
    pub count: Option<usize>,
    /// The mean over the GPUs that report it.
    pub utilization_ratio: Option<f64>,
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceHealth {
    pub source: String,
    pub up: bool,
    pub state: SourceState,
    pub reason: Option<String>,
    pub detail: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExporterHealth {
    pub exporter: String,
    pub endpoint: String,
    pub successes: u64,
    pub failures: u64,
    /// This and the fields below are of the last delivery that succeeded.
    pub families: Option<usize>,
    pub series: Option<usize>,
    pub duration_seconds: Option<f64>,
    pub last_success_timestamp_seconds: Option<f64>,
}
