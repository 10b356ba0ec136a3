//! A finding as the overview has it, and the mark by which other rows point at one.

use serde::{Deserialize, Serialize};

use crate::finding::{Finding, FindingKind, Severity};

/// A finding with the names of its job and its devices. In JSON, all fields are in one object.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindingRow {
    #[serde(flatten)]
    pub finding: Finding,
    /// No other open finding has this key, and it stays the same for as long as the finding is open.
    #[serde(default)]
    pub key: String,
    /// The [key](super::LiveJobRow::key) of its job, if it is about one job and that job has a row.
    pub job: Option<String>,
    /// The name of its job. A job that has ended has a name here and no key, and so has a finding
    /// about several jobs, such as `3 jobs`.
    pub job_name: Option<String>,
    /// The [names](super::DeviceRow::name) of the devices that it is about, or that its processes
    /// use or used. A device that has no row, such as a missing GPU, is named by its PCI address.
    #[serde(default)]
    pub devices: Vec<String>,
    /// The listed processes that it concerns. Unlike `pids`, this has no pid of a process that has
    /// exited, which another process may have by now.
    #[serde(default)]
    pub live_pids: Vec<u32>,
    /// For a finding about a device that has no job of its own, the [keys](super::LiveJobRow::key)
    /// of the jobs with a process on that device. Of very many jobs, only some are listed.
    #[serde(default)]
    pub device_jobs: Vec<String>,
}

impl FindingRow {
    pub const MAX_DEVICE_JOBS: usize = 32;

    pub fn mark(&self) -> FindingMark {
        FindingMark {
            key: self.key.clone(),
            kind: self.finding.kind,
            severity: self.finding.severity,
        }
    }
}

/// Points from a device, a job or a process to the worst open finding about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingMark {
    /// The [key](FindingRow::key) of the finding.
    pub key: String,
    pub kind: FindingKind,
    pub severity: Severity,
}
