//! What a poll of the devices finds. A field is `None` if the device does not report it.

use serde::{Deserialize, Serialize};

use super::figures::Figures;
use super::kind::DeviceKind;
use super::recovery::RecoveryAction;
use crate::process::{ProcessInfo, ProcfsId};

/// What does not change about a device, and so still identifies one that has stopped answering.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceIdentity {
    pub index: u32,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub driver_version: Option<String>,
    pub pci_address: Option<String>,
    /// The minor number of the device's node in /dev.
    pub minor: Option<u32>,
}

/// Whether a device answered its poll, and whether it is well.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DeviceCondition {
    Up,
    /// The device answers, and reports a fault.
    Faulty,
    /// The device has not answered this poll yet, so its last reading stands until that expires.
    Late,
    /// A call to the device has hung.
    Stalled,
    /// The device has disappeared, or gives no reading at all.
    #[default]
    Lost,
}

/// One GPU or NPU, with its readings from one poll.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Device {
    pub kind: DeviceKind,
    pub identity: DeviceIdentity,
    pub condition: DeviceCondition,
    /// When the poll began, on the monotonic clock. The engine sets this.
    #[serde(default)]
    pub read_at: std::time::Duration,
    /// The device's own word for its health, or the agent's reason for not reading it.
    pub status: Option<String>,
    /// The device's own name for its performance state, such as `P2`.
    pub performance_state: Option<String>,
    pub recovery_action: Option<RecoveryAction>,
    pub figures: Figures,
    /// This is `None` if the device did not give its list of processes.
    pub processes: Option<Vec<DeviceProcess>>,
    /// The MIG devices that the GPU is partitioned into.
    pub instances: Vec<MigInstance>,
    /// Whether NVML will report the GPU's Xids, which are the driver's codes for faults.
    pub reports_xids: bool,
}

impl Device {
    /// Returns the name that people know the device by, such as `GPU 0`.
    pub fn title(&self) -> String {
        format!("{} {}", self.kind.class.title(), self.identity.index)
    }

    /// Returns those of its processes that the agent can see in /proc.
    pub fn identified_processes(&self) -> impl Iterator<Item = &ProcessInfo> {
        self.processes.iter().flatten().filter_map(|process| process.info.as_ref())
    }

    /// The number of the GPU instance that one of its processes is in, under MIG.
    pub fn gpu_instance_of(&self, process: &DeviceProcess) -> Option<u32> {
        self.instances.get(process.instance?)?.gpu_instance
    }

    pub fn without_readings(identity: DeviceIdentity, condition: DeviceCondition) -> Self {
        Self { identity, condition, ..Self::default() }
    }
}

/// A MIG device, which is one partition of a GPU: a compute instance in a GPU instance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MigInstance {
    pub uuid: Option<String>,
    /// The size of the partition, such as `1g.10gb`.
    pub profile: Option<String>,
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
    /// The figures of the GPU instance, which only the first of its compute instances carries.
    pub figures: Figures,
    /// Whether it is known which processes use this MIG device.
    pub has_process_list: bool,
}

/// A process that a device lists as one of its users.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceProcess {
    pub pid: u32,
    pub memory_bytes: Option<u64>,
    pub utilization: Option<f64>,
    /// An index into [`Device::instances`].
    pub instance: Option<usize>,
    /// Whether the process uses the GPU through NVIDIA's Multi-Process Service.
    pub is_mps_client: bool,
    /// Whether the process also renders, and so can keep the GPU busy without a CUDA call.
    #[serde(default)]
    pub uses_graphics: bool,
    /// The name that the device's tool gives the process.
    pub name: Option<String>,
    /// Whether the driver has translated the pid to the agent's pid namespace. Otherwise it is the
    /// host's.
    pub is_translated: bool,
    /// The agent adds this if it can see the process in /proc.
    pub info: Option<ProcessInfo>,
}

/// Says that a process uses the GPU with this UUID.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessPlacement {
    pub process: ProcfsId,
    pub uuid: Option<String>,
    /// The number of its GPU instance, under MIG.
    #[serde(default)]
    pub gpu_instance: Option<u32>,
}

/// How much a poll of the devices reads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PollScope {
    Everything,
    /// The poll reads only which processes are on which device.
    Processes,
}
