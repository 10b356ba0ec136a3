//! What a poll finds. `None` is something that the device does not report.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Figures;
use crate::host::{ListedId, ProcessInfo};

/// What does not change about a device. It still names one that has stopped answering.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub index: u32,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub driver_version: Option<String>,
    pub pci_address: Option<String>,
    pub minor: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    Up,
    /// It answers, and says that it is not well.
    Faulty,
    /// It has not answered this poll yet, so its last reading stands until that expires.
    Late,
    Stalled,
    #[default]
    Lost,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Device {
    pub identity: Identity,
    pub condition: Condition,
    /// The device's own word for its health.
    pub status: Option<String>,
    pub figures: Figures,
    pub processes: Option<Vec<Resident>>,
    pub instances: Vec<Instance>,
    /// Whether NVML will report its Xids.
    pub is_watched: bool,
}

impl Device {
    pub fn silent(identity: Identity, condition: Condition) -> Self {
        Self { identity, condition, ..Self::default() }
    }
}

/// A MIG device: a compute instance in a GPU instance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Instance {
    pub uuid: Option<String>,
    pub profile: Option<String>,
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
    /// Those of its GPU instance, which only the first of its compute instances carries.
    pub figures: Figures,
    pub has_process_list: bool,
}

/// A process on a device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resident {
    pub pid: u32,
    pub memory_bytes: Option<u64>,
    pub utilization: Option<f64>,
    /// An index into [`Device::instances`].
    pub instance: Option<usize>,
    pub is_mps_client: bool,
    /// The name that the device's tool gives it.
    pub name: Option<String>,
    /// Whether the pid is one of the agent's own pid namespace, whichever that is.
    pub is_translated: bool,
    /// Added by the agent, if it can see the process.
    #[serde(skip)]
    pub info: Option<ProcessInfo>,
}

#[derive(Clone, Debug)]
pub struct Placement {
    pub process: ListedId,
    pub uuid: Option<String>,
}

/// One report of a fault. Several witnesses may report the same fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Xid {
    pub code: u32,
    pub uuid: Option<String>,
    pub pci_address: Option<String>,
    /// On the monotonic clock.
    pub at: Duration,
    pub witness: Witness,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Witness {
    Nvml,
    Log,
    /// A line without a code, which the driver may print beside one that has it.
    LogRemark,
    /// The log from before the agent started.
    History,
}
