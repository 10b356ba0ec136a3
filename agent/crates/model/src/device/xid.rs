//! Xids, which are the NVIDIA driver's reports of faults.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One report of a fault. Several witnesses may report the same fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Xid {
    pub code: u32,
    pub uuid: Option<String>,
    pub pci_address: Option<String>,
    /// On the monotonic clock.
    pub at: Duration,
    pub source: XidSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum XidSource {
    Nvml,
    Log,
    /// A line without a code, which the driver may print beside one that has it.
    LogWithoutCode,
    /// The log from before the agent started.
    LogBeforeStart,
}
