//! A process whose stacks are wanted, with what the probes know about its threads.

use serde::{Deserialize, Serialize};
use warpwatch_model::probes::EntryRegisters;
use warpwatch_model::process::{ProcessInfo, ProcfsId};
use warpwatch_model::snapshot::ProcessObservation;
use warpwatch_model::text;
use warpwatch_model::workload::Workload;

#[derive(Clone, Debug)]
pub struct StackTarget {
    pub id: ProcfsId,
    pub comm: String,
    pub workload: Workload,
    pub calls: Vec<PendingCall>,
}

/// A call that was in flight when the probes' maps were last scanned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingCall {
    pub tid: u32,
    /// This is `None` for a call of another library than libcuda, such as a compiler.
    pub driver_call: Option<String>,
    pub registers: EntryRegisters,
}

impl StackTarget {
    pub fn of(process: &ProcessObservation) -> Self {
        let calls = process.calls_in_flight.iter().map(|call| PendingCall {
            tid: call.tid,
            driver_call: call.api.is_driver_call().then(|| call.api.name().to_owned()),
            registers: call.registers,
        });
        Self {
            id: process.id,
            comm: process.labels.comm.clone(),
            workload: Workload::clone(&process.labels.workload),
            calls: calls.collect(),
        }
    }

    /// A process that neither the probes nor a GPU know.
    pub fn without_gpu(process: &ProcessInfo) -> Self {
        Self {
            id: process.id,
            comm: text::label_until_nul(&process.comm),
            workload: Workload::clone(&process.workload),
            calls: Vec::new(),
        }
    }
}
