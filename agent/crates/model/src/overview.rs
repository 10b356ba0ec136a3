//! The document of `/api/v1/overview`, which has a row for each device and each live process.
//! `warpwatch top` and the live page draw it, and work out rates from two successive documents.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::finding::Finding;
use crate::health::HealthVerdict;
use crate::host::HostLoad;
use crate::host_report::{Activity, Pace, StepPace};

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
    pub findings: Vec<Finding>,
    /// Each sentence says what cannot be judged, and why.
    #[serde(default)]
    pub unknowns: Vec<String>,
    pub host: HostLoad,
    pub devices: Vec<DeviceRow>,
    pub processes: Vec<ProcessRow>,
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
}

/// What a process is doing with its devices. The most worrying state sorts first.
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
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProcessState {
    /// The process can no longer use its GPU.
    Failing,
    /// The process has been waiting, as below, for so long that it may be hung.
    Stuck,
    /// The process submits nothing, and is blocked in a driver call or has work on its GPU.
    Waiting,
    /// The process has submitted work recently.
    Running,
    /// The process has submitted no work recently.
    Idle,
    /// The probes have not seen the process, which is known only from a device's list.
    #[default]
    #[strum(serialize = "not traced")]
    NotTraced,
    /// The scope leaves the process out, so nothing is known of its calls.
    Excluded,
}

impl ProcessState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What the diagnosis makes of one process.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessJudgement {
    pub state: ProcessState,
    /// Why the state may be wrong, or is not what it seems.
    pub caveat: Option<&'static str>,
    pub activity: Activity,
    /// For how long it is known to have made no progress.
    pub silent_for: Option<Duration>,
    /// The size of a recent run of copies to the host that is large enough for a checkpoint.
    pub checkpoint_bytes: Option<u64>,
    pub pace: Option<Pace>,
    pub step_pace: Option<StepPace>,
    /// Whether only its stack can tell, or has told, if it waits for its GPU.
    pub needs_stack: bool,
}

impl ProcessJudgement {
    pub fn new(state: ProcessState, caveat: Option<&'static str>) -> Self {
        Self { state, caveat, ..Self::default() }
    }
}

/// One live process, with its totals over all its devices. A figure is `None` if it is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessRow {
    pub pid: u32,
    pub comm: String,
    /// The name of the process's pod, job, container or unit.
    pub workload: Option<String>,
    /// The labels of the workload, as in the metrics.
    pub labels: BTreeMap<String, String>,
    /// The [names](DeviceRow::name) of the devices that the process uses.
    pub devices: Vec<String>,
    pub state: ProcessState,
    /// Why the state may be wrong, or is not what it seems.
    #[serde(default)]
    pub state_caveat: Option<String>,
    /// The age of the oldest driver call that has not returned, or 0 if there is none.
    pub blocked_seconds: Option<f64>,
    /// The name of that oldest call.
    pub blocked_in: Option<String>,
    /// The time since the last launch, copy or memset.
    pub idle_seconds: Option<f64>,
    /// The memory that the devices report for the process.
    pub memory_used_bytes: Option<u64>,
    /// The live device and managed allocations that the probes have seen.
    pub allocated_bytes: Option<u64>,
    /// The number of kernel launches and graph launches.
    pub launches: Option<u64>,
    /// The time in which its counts are estimates, if there was any.
    #[serde(default)]
    pub sampled_seconds: Option<f64>,
    pub copied_bytes: Option<f64>,
    /// The total time in waits, including those that have not returned.
    pub wait_seconds: Option<f64>,
    pub kernels: Vec<KernelRow>,
    pub errors: Vec<ErrorRow>,
}

/// How often a process has launched one kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelRow {
    pub name: String,
    pub launches: u64,
}

/// How often one driver call of a process has failed with one error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorRow {
    pub api: String,
    pub error: String,
    pub count: u64,
}
