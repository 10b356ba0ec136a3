//! The metrics whose values a record can carry.

use serde::{Deserialize, Serialize};

/// A metric that records can give without any configuration.
pub struct BuiltInMetric {
    /// The metric's key in a record's `metrics`.
    pub key: &'static str,
    /// The name under which the metric is exported.
    pub name: &'static str,
    pub help: &'static str,
}

impl BuiltInMetric {
    pub fn is_ratio(&self) -> bool {
        self.name.ends_with("_ratio")
    }
}

const fn metric(key: &'static str, name: &'static str, help: &'static str) -> BuiltInMetric {
    BuiltInMetric { key, name, help }
}

#[rustfmt::skip]
pub const BUILT_IN: [BuiltInMetric; 11] = [
    metric("throughput", "gpu_kernel_throughput_per_second", "Items a second, as the application counts them."),
    metric("occupancy", "gpu_kernel_occupancy_ratio", "Share of the possible warps that were resident."),
    metric("memory_bandwidth", "gpu_kernel_memory_bandwidth_bytes_per_second", "Memory traffic while the kernel ran."),
    metric("cache_hit_rate", "gpu_kernel_cache_hit_ratio", "Share of memory accesses that a cache served."),
    metric("warp_efficiency", "gpu_kernel_warp_efficiency_ratio", "Share of a warp's threads that were active."),
    metric("branch_divergence", "gpu_kernel_branch_divergence_ratio", "Share of branches at which a warp diverged."),
    metric("coalescing_efficiency", "gpu_kernel_coalescing_efficiency_ratio", "Share of the bytes moved that were asked for."),
    metric("instruction_throughput", "gpu_kernel_instructions_per_second", "Instructions run a second."),
    metric("power", "gpu_kernel_power_watts", "Power drawn while the kernel ran."),
    metric("registers_per_thread", "gpu_kernel_registers_per_thread", "Registers that each thread had."),
    metric("shared_memory_bytes", "gpu_kernel_shared_memory_bytes", "Shared memory that each block had."),
];

/// Identifies the metric that a value in a record belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RecordMetricId {
    /// The value is an index into [`BUILT_IN`].
    BuiltIn(usize),
    /// The `memory_bandwidth` of a memory operation.
    OperationBandwidth,
    /// `index` is the metric's position among the configured metrics from records.
    Custom { index: usize, is_sum: bool },
}

impl RecordMetricId {
    /// Whether the values are added up. Those of the other metrics are averaged.
    pub fn is_sum(self) -> bool {
        matches!(self, Self::Custom { is_sum: true, .. })
    }
}
