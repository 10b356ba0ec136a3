//! What identifies a process, and what the host knows about one.

use std::sync::Arc;
use std::time::Duration;

use agent_common::event::{Comm, Origin};
use agent_common::maps;
use serde::{Deserialize, Serialize};

use crate::workload::{Workload, WorkloadInstance};

/// /proc gives times in `USER_HZ`, which is 100 on x86-64 and arm64.
const NANOSECONDS_PER_TICK: u128 = 10_000_000;

/// A process is its pid plus its start time, so a pid that is used again is another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    /// 0 for a process outside the agent's pid namespace.
    pub pid: u32,
    /// The time from the host's boot to the start of the process.
    pub start_ns: u64,
}

impl ProcessId {
    pub fn procfs_id(self) -> ProcfsId {
        ProcfsId::new(self.pid, Duration::from_nanos(self.start_ns))
    }
}

impl From<Origin> for ProcessId {
    #[inline]
    fn from(origin: Origin) -> Self {
        Self { pid: origin.pid, start_ns: origin.start_ns }
    }
}

impl From<maps::ProcessEntry> for ProcessId {
    fn from(process: maps::ProcessEntry) -> Self {
        Self { pid: process.pid, start_ns: process.start_ns }
    }
}

/// Identifies a process as /proc does, where a start time is only as precise as a clock tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcfsId {
    pub pid: u32,
    /// The time from the host's boot to the start of the process, in ticks of 10 ms.
    pub start_ticks: u64,
}

impl ProcfsId {
    pub fn new(pid: u32, since_boot: Duration) -> Self {
        Self { pid, start_ticks: (since_boot.as_nanos() / NANOSECONDS_PER_TICK) as u64 }
    }

    /// The time from the host's boot to the start of the process.
    pub fn since_boot(self) -> Duration {
        Duration::from_nanos(self.start_ticks.saturating_mul(NANOSECONDS_PER_TICK as u64))
    }
}

/// The name and the workload of a process, as a lookup on the host found them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub id: ProcfsId,
    pub comm: Comm,
    pub workload: Arc<Workload>,
    pub instance: Arc<WorkloadInstance>,
    /// Whether a later lookup may find names that the container runtime has not written yet.
    pub lacks_names: bool,
    /// Whether a signal or a debugger had stopped it, as when a scheduler suspends its job.
    #[serde(default)]
    pub is_stopped: bool,
    /// The real user id, which running a setuid program does not change.
    #[serde(default)]
    pub uid: Option<u32>,
    /// That user's name on the host. It is looked up only if the scope asks for it.
    #[serde(default)]
    pub user_name: Option<Arc<str>>,
    #[serde(default)]
    pub process_group: Option<u32>,
}

impl ProcessInfo {
    /// Whether the process's name fits this program name or command line. The kernel cuts a
    /// process's name to 15 bytes, so only those are compared.
    pub fn has_program_name(&self, name: &str) -> bool {
        let program = name.split(' ').next().and_then(|path| path.rsplit('/').next());
        let program = program.unwrap_or_default().as_bytes();
        let own = self.comm.split(|byte| *byte == 0).next().unwrap_or_default();
        !own.is_empty() && own == &program[..program.len().min(self.comm.len() - 1)]
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Code(u8),
    Signal(u8),
}

impl ExitStatus {
    /// The low 7 bits are the signal, the next says whether it dumped core, and then comes the code.
    pub fn from_wait_status(status: u32) -> Self {
        match status & 0x7f {
            0 => Self::Code((status >> 8) as u8),
            signal => Self::Signal(signal as u8),
        }
    }
}

/// What decides which GPU each of a process's CUDA ordinals means.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuVisibility {
    /// The value of `CUDA_VISIBLE_DEVICES` when the program started.
    pub visible_devices: Option<String>,
    /// Whether `CUDA_DEVICE_ORDER` was `PCI_BUS_ID`.
    pub pci_order: bool,
    /// The minor numbers of the GPU nodes in the process's /dev, if it has any.
    pub minors: Option<Vec<u32>>,
}

/// The engine's request to read something about a process from the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lookup {
    /// Asks for a live process's name, workload and visible GPUs.
    Process(ProcessId),
    /// Asks for the workload of a process that has exited, from the cgroups that the probes saw it
    /// leave.
    Cgroups(ProcessId, Box<[u8]>),
    /// Asks for the launcher's variables of a process that a GPU lists and that has made no call.
    Launcher(ProcfsId),
    /// Asks for the name of the user with this id.
    UserName(u32),
}
