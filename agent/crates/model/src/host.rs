//! The load on the host as a whole.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct HostLoad {
    /// Of all CPUs together, since the last look.
    pub cpu_ratio: Option<f64>,
    /// What could not be had without swapping.
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
}
