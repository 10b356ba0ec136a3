//! Everything that the agent knows at one moment. Every output renders one snapshot.

mod gauges;
mod kernel_launches;
mod rows;
mod whole;

pub use gauges::{AllocatedBytes, ProcessGauges};
pub use kernel_launches::{InternedName, KernelLaunches};
pub use rows::{AssignedDevice, RecentErrors, RecordingStatistics, XidCount};
pub use whole::{AgentStatistics, RecordCounts, Snapshot};
