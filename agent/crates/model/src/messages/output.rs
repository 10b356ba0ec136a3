//! What the engine asks the collectors to do, and the events that it reports to them.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::capture::FinishedTrace;
use crate::device::PollScope;
use crate::handle_names::{HandleMismatch, HandleRequest};
use crate::incident::IncidentUpdate;
use crate::jobs::{JobBatch, JobKey};
use crate::ledger::WorkloadTotals;
use crate::probes::ProbePlan;
use crate::process::{Lookup, ProcessId};
use crate::workload::{Workload, WorkloadInstance};

/// A request or a notification from the engine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Output {
    /// The engine needs a process's name and workload.
    Lookup(Lookup),
    ReadHandles(HandleRequest),
    HandleMismatch(HandleMismatch),
    /// The engine needs the GPUs to be polled ahead of the timer.
    PollDevices(PollScope),
    /// The engine sends the whole plan whenever the plan changes.
    ProbePlan(ProbePlan),
    /// The engine needs to know which of these jobs still have a process.
    FindJobs(Vec<JobKey>),
    Jobs(JobBatch),
    Incident(Box<IncidentUpdate>),
    ProcessEnded(EndedProcess),
    WorkloadEnded(Box<EndedWorkload>),
    /// Nobody finished this trace in time.
    TraceExpired(Box<FinishedTrace>),
}

/// A traced process that has exited, and whose last call has been counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedProcess {
    pub id: ProcessId,
    pub comm: String,
    pub workload: Arc<Workload>,
    pub instance: Arc<WorkloadInstance>,
    /// The Unix time of its exit.
    pub exited_at: Duration,
}

/// A workload that has no process left, at the moment when the engine drops its series.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndedWorkload {
    pub totals: WorkloadTotals,
    /// The Unix time at which the workload last had a process or sent a record.
    pub last_active_at: Duration,
}
