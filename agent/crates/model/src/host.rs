//! The load on the host as a whole.

use serde::{Deserialize, Serialize};

/// The host's use of its CPUs and its memory. A field is `None` if it could not be read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct HostLoad {
    /// The share of all CPUs' time that was busy since the previous reading.
    pub cpu_ratio: Option<f64>,
    /// The memory that could not be made available without swapping.
    pub memory_used_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
}
