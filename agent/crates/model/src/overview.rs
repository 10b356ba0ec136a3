//! The document of `/api/v1/overview`: devices and live processes, a row each. `warpwatch top` and
//! the live page draw it, and work out rates from the counters of two of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::health::HealthVerdict;
use crate::host::HostLoad;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    pub version: u32,
    pub hostname: String,
    pub timestamp_seconds: f64,
    pub verdict: HealthVerdict,
    pub reasons: Vec<String>,
    pub host: HostLoad,
    pub devices: Vec<DeviceRow>,
    pub processes: Vec<ProcessRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceRow {
    /// Such as `GPU 0`.
    pub name: String,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub up: bool,
    pub utilization_ratio: Option<f64>,
    pub memory_used_bytes: Option<f64>,
    pub memory_total_bytes: Option<f64>,
    pub temperature_celsius: Option<f64>,
    pub power_watts: Option<f64>,
}

/// The most worrying first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessState {
    Stuck,
    Waiting,
    Running,
    Idle,
    #[default]
    NotTraced,
}

impl ProcessState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stuck => "stuck",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Idle => "idle",
            Self::NotTraced => "not traced",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessRow {
    pub pid: u32,
    pub comm: String,
    /// Its pod, job, container or unit.
    pub workload: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// As in [`DeviceRow::name`].
    pub devices: Vec<String>,
    pub state: ProcessState,
    pub blocked_seconds: Option<f64>,
    pub blocked_in: Option<String>,
    pub idle_seconds: Option<f64>,
    pub memory_used_bytes: Option<u64>,
    pub allocated_bytes: Option<u64>,
    /// Of kernels and graphs.
    pub launches: Option<u64>,
    pub copied_bytes: Option<f64>,
    /// With the waits that have not returned.
    pub wait_seconds: Option<f64>,
    pub kernels: Vec<KernelRow>,
    pub errors: Vec<ErrorRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelRow {
    pub name: String,
    pub launches: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorRow {
    pub api: String,
    pub error: String,
    pub count: u64,
}
