//! The values that a record can carry.

use serde::{Deserialize, Serialize};

pub struct BuiltInMetric {
    /// In a record.
    pub key: &'static str,
    pub name: &'static str,
    pub help: &'static str,
}

impl BuiltInMetric {
    pub fn is_ratio(&self) -> bool {
        self.name.ends_with("_ratio")
    }
}

const fn row(key: &'static str, name: &'static str, help: &'static str) -> BuiltInMetric {
    BuiltInMetric { key, name, help }
}

#[rustfmt::skip]
pub const BUILT_IN: [BuiltInMetric; 11] = [
    row("throughput", "gpu_kernel_throughput_per_second", "Items a second, as the application counts them."),
    row("occupancy", "gpu_kernel_occupancy_ratio", "Share of the possible warps that were resident."),
    row("memory_bandwidth", "gpu_kernel_memory_bandwidth_bytes_per_second", "Memory traffic while the kernel ran."),
    row("cache_hit_rate", "gpu_kernel_cache_hit_ratio", "Share of memory accesses that a cache served."),
    row("warp_efficiency", "gpu_kernel_warp_efficiency_ratio", "Share of a warp's threads that were active."),
    row("branch_divergence", "gpu_kernel_branch_divergence_ratio", "Share of branches at which a warp diverged."),
    row("coalescing_efficiency", "gpu_kernel_coalescing_efficiency_ratio", "Share of the bytes moved that were asked for."),
    row("instruction_throughput", "gpu_kernel_instructions_per_second", "Instructions run a second."),
    row("power", "gpu_kernel_power_watts", "Power drawn while the kernel ran."),
    row("registers_per_thread", "gpu_kernel_registers_per_thread", "Registers that each thread had."),
    row("shared_memory_bytes", "gpu_kernel_shared_memory_bytes", "Shared memory that each block had."),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RecordMetricId {
    /// By its place in [`BUILT_IN`].
    BuiltIn(usize),
    /// The `memory_bandwidth` of a memory operation.
    OperationBandwidth,
    /// By its place in the configuration.
    Custom { index: usize, is_sum: bool },
}

impl RecordMetricId {
    pub fn is_sum(self) -> bool {
        matches!(self, Self::Custom { is_sum: true, .. })
    }
}
