//! The overview's row for one live process.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::finding::FindingMark;
use super::state::ProcessState;

/// One live process, with its totals over all its devices. A figure is `None` if it is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessRow {
    pub pid: u32,
    pub comm: String,
    /// The name of the process's pod, job, container or unit.
    pub workload: Option<String>,
    /// The labels of the workload, as in the metrics.
    pub labels: BTreeMap<String, String>,
    /// The [names](super::DeviceRow::name) of the devices that the process uses.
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

    /// The [key](super::LiveJobRow::key) of its job.
    pub job: Option<String>,
    /// The user that its workload runs for, as in `gpu_workload_info`.
    pub user: Option<String>,
    /// Its rank in its largest open NCCL communicator, unless that is known to span only a part of
    /// its job.
    pub rank: Option<u32>,
    /// This is set if the other ranks of its job wait for it.
    pub holds_up: Option<HoldUp>,
    /// For how long it has been failing, stuck, waiting or idle. Other states have no age.
    pub state_seconds: Option<f64>,
    pub worst_finding: Option<FindingMark>,
    /// The length of a typical one of its latest training steps, on the host's clock.
    pub step_seconds: Option<f64>,
    /// The share of that step in which it waited for its data loader.
    pub data_wait_ratio: Option<f64>,
    /// How fast its GPU memory has grown over about the last minute. It is negative if that shrank.
    pub memory_growth_bytes_per_second: Option<f64>,
    /// How many of its `launches` replayed a graph.
    pub graph_launches: Option<u64>,
    /// The sum of the counts in `errors`. It is `None`, and not 0, if no failed call would be seen.
    pub error_count: Option<u64>,
    /// A sentence that says why its errors are not known, or why `errors` may lack some.
    pub errors_caveat: Option<String>,
    /// A sentence that says why its kernels are not known, or why `kernels` lacks some.
    pub kernels_caveat: Option<String>,
}

impl ProcessRow {
    /// Its GPU memory as the devices report it, or else as the probes count it.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory_used_bytes.or(self.allocated_bytes)
    }
}

/// How one rank holds up the other ranks of its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldUp {
    /// It has stopped, and the others hang. The finding is `rank_waited_for`.
    WaitedFor,
    /// It works, and the others wait for it in each step. The finding is `rank_slow`.
    Slow,
    /// A newer agent has sent a kind that this build does not know.
    #[serde(other)]
    Other,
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
