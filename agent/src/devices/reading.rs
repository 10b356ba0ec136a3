//! What a poll finds, and the messages that carry it from the poller to the agent.
//! `None` is a figure that the device does not report.

use serde::{Deserialize, Serialize};

use crate::host::{ListedId, ProcessInfo};
use crate::source::Status;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gpu {
    pub index: u32,
    pub uuid: Option<String>,
    /// Whether the GPU answered this poll.
    pub up: bool,
    pub model: Option<String>,
    pub driver_version: Option<String>,
    pub pci_address: Option<String>,
    pub minor: Option<u32>,
    pub temperature_celsius: Option<f64>,
    pub utilization: Option<f64>,
    pub power_watts: Option<f64>,
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    pub processes: Option<Vec<Resident>>,
}

/// A process on a GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resident {
    pub pid: u32,
    pub memory_bytes: Option<u64>,
    pub utilization: Option<f64>,
    /// Added by the agent, if it can see the process.
    #[serde(skip)]
    pub info: Option<ProcessInfo>,
}

#[derive(Clone, Debug)]
pub struct Placement {
    pub process: ListedId,
    pub uuid: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Everything,
    /// Only which processes are on which GPU.
    Processes,
}

pub type Answer = Result<Vec<Gpu>, Status>;
