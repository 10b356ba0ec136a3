//! The overview's row for one job that has a live process on a device.

use serde::{Deserialize, Serialize};

use super::finding::FindingMark;
use super::state::ProcessState;

/// A job is a batch job, a pod, a container or a unit. Outside those it is a process group, or the
/// ranks that one launcher has started. A figure is `None` if it is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LiveJobRow {
    /// No other row has this key, and it stays the same while processes join and leave the job.
    /// Its text means nothing, and it changes when the agent restarts.
    pub key: String,
    /// The name of its workload, such as `job 77`, or else its first process, such as `python 4242`.
    pub name: String,
    /// The user that its workload runs for, as in `gpu_workload_info`.
    pub user: Option<String>,
    /// The [names](super::DeviceRow::name) of the devices that its processes use.
    pub devices: Vec<String>,
    /// Its processes in the order of their ranks. Those without a rank come last.
    pub pids: Vec<u32>,
    /// The most worrying state among its processes.
    pub state: ProcessState,
    /// The longest time for which one of its processes has been in that state.
    pub state_seconds: Option<f64>,
    /// A job with a finding is not well, even if its state is `running`.
    pub worst_finding: Option<FindingMark>,
    /// The worst warning or critical finding about one of its devices that is not about the job
    /// itself. It blames the job for nothing, but the job may suffer from it.
    pub device_finding: Option<FindingMark>,
    /// The process that the other ranks wait for. Its row says how it holds them up.
    pub held_up_by_pid: Option<u32>,
    /// The longest step time among its processes.
    pub step_seconds: Option<f64>,
    /// The largest data wait among its processes, since all ranks wait for the last one's data.
    pub data_wait_ratio: Option<f64>,
    /// The sum of its processes' memory: the devices' figure for each, or else its allocations.
    /// It is `None` unless that of every process is known.
    pub memory_bytes: Option<u64>,
    /// The sum of its processes' growth. It is `None` unless that of every process is known.
    pub memory_growth_bytes_per_second: Option<f64>,
    /// The sum of its processes' errors. It is 0 only if that of every process is.
    pub error_count: Option<u64>,
}
