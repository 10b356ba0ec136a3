//! What NVML's last few polls have said of each GPU, so that an incident gets the figures from
//! before its instant and not those from after it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::device::{Device, DeviceIdentity, Figure, Figures, ProcessPlacement};
use warpwatch_model::process::ProcfsId;

use super::gpu_user::GpuUser;

/// An incident is made within this time of its instant.
const KEPT_FOR: Duration = Duration::from_secs(12);
/// This is enough for a poll every 100 ms.
const MAX_POLLS: usize = 128;
const MAX_GPUS: usize = 256;
const MAX_PLACED_PROCESSES: usize = 4096;

pub struct PolledProcess {
    pub user: GpuUser,
    pub memory_bytes: Option<u64>,
}

/// The memory of a GPU, or of one of its MIG instances.
#[derive(Clone, Copy, Default)]
pub struct MemoryReading {
    pub used_bytes: Option<u64>,
    pub total_bytes: Option<u64>,
}

impl MemoryReading {
    fn of(figures: &Figures) -> Self {
        let bytes = |figure| figures.get(figure).map(|bytes| bytes as u64);
        Self { used_bytes: bytes(Figure::MemoryUsed), total_bytes: bytes(Figure::MemoryTotal) }
    }
}

/// A poll in which the GPU gave its list of processes.
pub struct Poll {
    pub read_at: Duration,
    pub processes: Vec<PolledProcess>,
    /// How many more it listed, which the agent cannot see in /proc.
    pub unidentified: usize,
    pub memory: MemoryReading,
    /// The key is the number of the GPU instance.
    pub instance_memory: Vec<(u32, MemoryReading)>,
}

pub struct PolledGpu {
    pub identity: DeviceIdentity,
    pub has_instances: bool,
    /// The earliest comes first.
    polls: VecDeque<Arc<Poll>>,
    /// The GPU instance that each process was last listed in, and when that was.
    instances: FxHashMap<ProcfsId, (u32, Duration)>,
}

impl PolledGpu {
    /// The polls up to this time, the latest first.
    pub fn polls_until(&self, at: Duration) -> impl Iterator<Item = &Arc<Poll>> {
        self.polls.iter().rev().filter(move |poll| poll.read_at <= at)
    }

    pub fn instance_of(&self, process: ProcfsId) -> Option<u32> {
        self.instances.get(&process).map(|(instance, _)| *instance)
    }

    fn is(&self, uuid: &Option<String>) -> bool {
        self.identity.uuid == *uuid
    }

    fn place(&mut self, process: ProcfsId, instance: u32, now: Duration) {
        if self.instances.len() < MAX_PLACED_PROCESSES || self.instances.contains_key(&process) {
            self.instances.insert(process, (instance, now));
        }
    }

    fn add_poll(&mut self, gpu: &Device, now: Duration) {
        let Some(listed) = &gpu.processes else { return };
        self.has_instances = !gpu.instances.is_empty();
        self.instances.retain(|_, (_, listed_at)| *listed_at + KEPT_FOR >= now);
        let mut processes = Vec::new();
        for entry in listed {
            let Some(info) = &entry.info else { continue };
            if let Some(instance) = gpu.gpu_instance_of(entry) {
                self.place(info.id, instance, now);
            }
            let user = GpuUser::of_listed(info);
            processes.push(PolledProcess { user, memory_bytes: entry.memory_bytes });
        }
        let instances = gpu.instances.iter();
        let instance_memory =
            instances.filter_map(|mig| Some((mig.gpu_instance?, MemoryReading::of(&mig.figures))));
        self.polls.push_back(Arc::new(Poll {
            read_at: gpu.read_at,
            unidentified: listed.len() - processes.len(),
            processes,
            memory: MemoryReading::of(&gpu.figures),
            instance_memory: instance_memory.collect(),
        }));
        while self.polls.len() > MAX_POLLS
            || self.polls.get(1).is_some_and(|next| next.read_at + KEPT_FOR < now)
        {
            self.polls.pop_front();
        }
    }
}

/// Every GPU that NVML has named, whether or not it still answers.
#[derive(Default)]
pub struct RecentPolls(Vec<PolledGpu>);

impl RecentPolls {
    pub fn note_poll(&mut self, gpus: &[Device], now: Duration) {
        for gpu in gpus.iter().filter(|gpu| gpu.identity.uuid.is_some()) {
            if self.0.len() < MAX_GPUS && self.0.iter().all(|one| !one.is(&gpu.identity.uuid)) {
                self.0.push(PolledGpu {
                    identity: gpu.identity.clone(),
                    has_instances: false,
                    polls: VecDeque::new(),
                    instances: FxHashMap::default(),
                });
            }
            if let Some(known) = self.0.iter_mut().find(|one| one.is(&gpu.identity.uuid)) {
                known.identity.clone_from(&gpu.identity);
                known.add_poll(gpu, now);
            }
        }
    }

    /// A process that lives between two full polls is in no other list.
    pub fn note_placements(&mut self, placements: &[ProcessPlacement], now: Duration) {
        for ProcessPlacement { process, uuid, gpu_instance } in placements {
            if let Some(instance) = gpu_instance
                && let Some(gpu) = self.0.iter_mut().find(|gpu| gpu.is(uuid))
            {
                gpu.place(*process, *instance, now);
            }
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &PolledGpu> {
        self.0.iter()
    }

    pub fn with_uuid(&self, uuid: &str) -> Option<&PolledGpu> {
        self.0.iter().find(|gpu| gpu.identity.uuid.as_deref() == Some(uuid))
    }

    /// Gives `GPU 0`, or the UUID of a GPU that NVML has not named.
    pub fn title(&self, uuid: &str) -> String {
        self.with_uuid(uuid).map_or(uuid.to_owned(), |gpu| format!("GPU {}", gpu.identity.index))
    }
}
