//! Gives each record the UUID of the GPU that its sender means.

use warpwatch_model::records::{Record, RecordDevice, RecordSender};

use crate::devices::gpu_registry::GpuRegistry;
use crate::processes::process::TracedProcess;
use crate::processes::table::ProcessTable;

/// A record names its GPU by the sender's ordinal, by a MIG device's UUID or not at all.
pub fn resolve_gpus(
    records: &mut [Record],
    sender: &RecordSender,
    processes: &ProcessTable,
    gpus: &GpuRegistry,
) {
    let is_sender = |process: &&TracedProcess| {
        process.id.pid != 0
            && process.id.pid == sender.id.pid
            && process.id.procfs_id() == sender.id
    };
    let traced = processes.iter().find(is_sender);
    let only_listed_gpu = if let [only] = gpus.listing(sender.id) { *only } else { None };
    for record in records {
        let gpu = match &record.device {
            RecordDevice::Uuid(uuid) => gpus.with_mig_device(uuid),
            RecordDevice::Ordinal(ordinal) => {
                traced.map_or(only_listed_gpu, |process| process.gpu(*ordinal))
            }
        };
        if let Some(uuid) = gpus.uuid(gpu) {
            record.device = RecordDevice::Uuid(uuid.to_string());
        }
    }
}
