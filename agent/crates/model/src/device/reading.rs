//! What a poll finds. `None` is something that the device does not report.

use serde::{Deserialize, Serialize};

use super::figures::Figures;
use super::kind::DeviceKind;
use crate::process::{ProcessInfo, ProcfsId};

/// What does not change about a device. It still names one that has stopped answering.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceIdentity {
    pub index: u32,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub driver_version: Option<String>,
    pub pci_address: Option<String>,
    pub minor: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DeviceCondition {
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
    pub kind: DeviceKind,
    pub identity: DeviceIdentity,
    pub condition: DeviceCondition,
    /// The device's own word for its health.
    pub status: Option<String>,
    pub figures: Figures,
    pub processes: Option<Vec<DeviceProcess>>,
    pub instances: Vec<MigInstance>,
    /// Whether NVML will report its Xids.
    pub reports_xids: bool,
}

impl Device {
    /// The name that people know it by, such as `GPU 0`.
    pub fn title(&self) -> String {
        format!("{} {}", self.kind.class.title(), self.identity.index)
    }

    pub fn without_readings(identity: DeviceIdentity, condition: DeviceCondition) -> Self {
        Self { identity, condition, ..Self::default() }
    }
}

/// A MIG device: a compute instance in a GPU instance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MigInstance {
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
pub struct DeviceProcess {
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
    pub info: Option<ProcessInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessPlacement {
    pub process: ProcfsId,
    pub uuid: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PollScope {
    Everything,
    /// Only which processes are on which device.
    Processes,
}
