//! What the traced processes held on their devices at one point in the ring's events.

use std::cmp::Reverse;

use warpwatch_model::cuda::MemoryKind;
use warpwatch_model::process::ProcessId;

use super::gpu_user::{GpuUser, has_released};
use crate::classified_call::Ordinal;
use crate::devices::gpu_registry::GpuId;
use crate::processes::process::TracedProcess;
use crate::processes::table::ProcessTable;
use crate::work;

const MAX_HOLDERS: usize = 128;

/// One process on one of its devices.
pub struct Holder {
    pub process: ProcessId,
    device: Ordinal,
    /// This is `None` if the process's allocations are not seen.
    pub allocated_bytes: Option<u64>,
    pub is_partial: bool,
    /// Whether it has given the device up, so that NVML's last figure for it is out of date.
    pub has_left: bool,
    /// These two are often learned only after the instant.
    pub user: GpuUser,
    pub gpu: GpuId,
}

impl Holder {
    fn new(process: &TracedProcess, device: Ordinal, live_bytes: u64) -> Self {
        let memory = &process.driver.memory;
        let has_managed = (memory.usage.iter())
            .any(|usage| usage.location.kind == MemoryKind::Managed && usage.live_bytes > 0);
        let is_partial = memory.is_partial || memory.has_used_a_pool || has_managed;
        let is_seen = process.coverage.is_traced() && !process.activity.has_lost_probes;
        Self {
            process: process.id,
            device,
            allocated_bytes: Some(live_bytes)
                .filter(|bytes| is_seen && (*bytes > 0 || !memory.is_partial)),
            is_partial,
            has_left: is_seen && !is_partial && live_bytes == 0 && has_released(process, device),
            user: GpuUser::of_traced(process),
            gpu: process.gpu(device),
        }
    }

    /// Takes in what has been learned about the process since.
    pub fn refresh(&mut self, processes: &ProcessTable) {
        let Some(process) = processes.get(self.process) else { return };
        self.user = GpuUser::of_traced(process);
        self.gpu = self.gpu.or_else(|| process.gpu(self.device));
        if process.is_excluded() {
            self.allocated_bytes = None;
        }
    }
}

/// Lists the victim, and then the largest of the processes that may be on its GPU.
pub fn holders(processes: &ProcessTable, victim: ProcessId, gpu: GpuId) -> Vec<Holder> {
    let mut holders = Vec::new();
    for process in processes.iter() {
        work::note_steps(1);
        let is_alive = process.exited_at.is_none() || process.id == victim;
        if !is_alive || process.id.pid == 0 || !process.activity.uses_cuda {
            continue;
        }
        let usage = process.driver.memory.usage.iter();
        let mut devices: Vec<_> = usage
            .filter(|usage| usage.location.kind == MemoryKind::Device)
            .map(|usage| (usage.location.device, usage.live_bytes))
            .collect();
        for device in process.driver.contexts.used_devices().map(Some) {
            if devices.iter().all(|(known, _)| *known != device) {
                devices.push((device, 0));
            }
        }
        let all = devices.into_iter().map(|(device, bytes)| Holder::new(process, device, bytes));
        holders.extend(all.filter(|one| gpu.is_none() || one.gpu.is_none() || one.gpu == gpu));
    }
    holders.sort_by_key(|one| (one.process != victim, Reverse(one.allocated_bytes)));
    holders.truncate(MAX_HOLDERS);
    holders.shrink_to_fit();
    holders
}
