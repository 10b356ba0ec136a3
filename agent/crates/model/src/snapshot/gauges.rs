//! What is true of a process now, on one device.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::kernel_launches::KernelLaunches;
use crate::cuda::MemoryKind;

#[derive(Clone, Copy, Debug, Default)]
pub struct AllocatedBytes {
    pub live_bytes: u64,
    pub peak_bytes: u64,
}

/// `None` is a figure that is not known.
#[derive(Clone, Debug, Default)]
pub struct ProcessGauges {
    /// These three are the device's. Memory is by the UUID and the GPU instance of a MIG device.
    pub memory_used_bytes: BTreeMap<(Option<String>, Option<u32>), u64>,
    pub utilization: Option<f64>,
    pub is_mps_client: bool,
    /// Indexed by [`MemoryKind`].
    pub allocated: [Option<AllocatedBytes>; MemoryKind::ALL.len()],
    pub allocations_are_partial: Option<bool>,
    pub blocked: Option<Duration>,
    /// The call whose age that is.
    pub blocked_in: Option<&'static str>,
    /// The ages of the waits that have not returned, added up.
    pub waiting: Duration,
    /// The whole process's, on one of its rows.
    pub kernel_launches: Option<Arc<KernelLaunches>>,
    /// These two are in Unix time.
    pub last_submission: Option<Duration>,
    pub observed_since: Option<Duration>,
}
