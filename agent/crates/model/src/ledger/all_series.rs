//! The ledger, which holds the series of all processes and all workloads.

use serde::{Deserialize, Serialize};

use super::process::ProcessSeries;
use super::workload::WorkloadTotals;

/// Every counter that the agent keeps about processes and workloads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The processes are sorted by their labels, and so are the workloads.
    pub processes: Vec<ProcessSeries>,
    pub workloads: Vec<WorkloadTotals>,
}
