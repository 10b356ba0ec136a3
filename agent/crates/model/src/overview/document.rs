//! The overview as a whole, and its row for one device.

use serde::{Deserialize, Serialize};

use super::finding::{FindingMark, FindingRow};
use super::job::LiveJobRow;
use super::process::ProcessRow;
use crate::health::HealthVerdict;
use crate::host::HostLoad;

/// The state of the host, its devices and its live processes at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    /// The version of the document's format.
    pub version: u32,
    pub hostname: String,
    pub timestamp_seconds: f64,
    pub verdict: HealthVerdict,
    /// The reasons for the verdict. The worst comes first.
    pub reasons: Vec<String>,
    /// Everything that is wrong. The worst comes first.
    #[serde(default)]
    pub findings: Vec<FindingRow>,
    /// Each sentence says what cannot be judged, and why.
    #[serde(default)]
    pub unknowns: Vec<String>,
    pub host: HostLoad,
    pub devices: Vec<DeviceRow>,
    pub processes: Vec<ProcessRow>,
    /// Each process is in exactly one job. The job with the worst finding comes first.
    #[serde(default)]
    pub jobs: Vec<LiveJobRow>,
    #[serde(default)]
    pub paused: bool,
    /// A sentence that says why live processes may be missing from `processes`, as in a pause. While
    /// it is set, a process or a job without a row is not known to have gone.
    pub processes_caveat: Option<String>,
}

/// One GPU or NPU. A reading is `None` if the device does not report it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceRow {
    /// The device's class and index, such as `GPU 0`.
    pub name: String,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub up: bool,
    pub utilization_ratio: Option<f64>,
    pub memory_used_bytes: Option<f64>,
    pub memory_total_bytes: Option<f64>,
    pub temperature_celsius: Option<f64>,
    pub power_watts: Option<f64>,
    /// The worst finding about the device itself. The findings of the jobs on it do not count.
    pub worst_finding: Option<FindingMark>,
}
