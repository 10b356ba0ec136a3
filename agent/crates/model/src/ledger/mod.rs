//! The counters of processes and workloads. They are plain data that is keyed by labels and names,
//! so they can be stored and read back.

mod all_series;
mod counters;
mod process;
mod records;
mod workload;

pub use all_series::Ledger;
pub use counters::{CallCounters, CopyCounters, Counters, ErrorCount, ProbeHits};
pub use process::{ProcessLabels, ProcessSeries};
pub use records::{RecordLabels, RecordTotals, RecordValue};
pub use workload::{CompilationLabels, GpuTotals, KernelSeries, TIMED_OPERATIONS, WorkloadTotals};
