//! Jobs: what tells them apart, the record of each, and the requests for those records.

mod identity;
mod record;
mod request;
mod sums;
mod usage;

pub use identity::{HostJob, HostJobs, JobKey, JobKind, JobOwner};
pub use record::{
    EndingKind, JOB_RECORD_VERSION, JobBatch, JobEnding, JobRecord, JobSteps, KernelCount,
    ObservationGap,
};
pub use request::{JobGrouping, JobsRequest};
pub use sums::{JobGroup, JobSums};
pub use usage::{GpuTimeUse, JobGpu, WorkloadUsage};
