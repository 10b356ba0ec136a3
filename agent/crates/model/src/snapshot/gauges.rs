//! The current state of one process on one device.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::kernel_launches::KernelLaunches;
use crate::cuda::MemoryKind;
use crate::ledger::ProcessSeries;

/// The current and the highest total of a process's allocations of one kind of memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct AllocatedBytes {
    pub live_bytes: u64,
    pub peak_bytes: u64,
}

/// The gauges of one process on one device. A figure is `None` if it is not known.
#[derive(Clone, Debug, Default)]
pub struct ProcessGauges {
    /// The memory that the device reports for the process. On a MIG device, the key has that
    /// device's UUID and its GPU instance.
    pub memory_used_bytes: BTreeMap<(Option<String>, Option<u32>), u64>,
    /// The process's share of the device's time, as the device reports it.
    pub utilization: Option<f64>,
    /// Whether the process uses the GPU through NVIDIA's Multi-Process Service.
    pub is_mps_client: bool,
    /// Whether the scope leaves the process out.
    pub is_excluded: bool,
    /// The allocations that the probes have seen, indexed by [`MemoryKind`].
    pub allocated: [Option<AllocatedBytes>; MemoryKind::ALL.len()],
    /// Whether the process may have allocations that the probes did not see.
    pub allocations_are_partial: Option<bool>,
    /// The age of the oldest driver call that has not returned, or 0 if there is none.
    pub blocked: Option<Duration>,
    /// The name of that oldest call.
    pub blocked_in: Option<&'static str>,
    /// The ages of the waits that have not returned, added up.
    pub waiting: Duration,
    /// The launches on all devices together. Only one of the process's rows has them.
    pub kernel_launches: Option<Arc<KernelLaunches>>,
    /// The Unix time of the last launch, copy or memset.
    pub last_submission: Option<Duration>,
    /// The Unix time since which the probes have seen the process's calls without a gap.
    pub observed_since: Option<Duration>,
    /// What the process has counted under earlier labels, as before a late lookup of its workload.
    /// Only one of the process's rows has these.
    pub earlier_series: Vec<Arc<ProcessSeries>>,
    /// Whether some of the process's calls may be in none of its series.
    pub may_lack_counts: bool,
}
