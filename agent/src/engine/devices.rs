//! The latest NVML readings, and which GPU each process is on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Limits;
use super::process::Process;
use super::series::ProcessLabels;
use super::snapshot::{Snapshot, Usage};
use crate::devices::{Gpu, Placement};
use crate::host::ListedId;
use crate::text;

/// Readings that have missed this many polls are no longer shown.
const POLLS_UNTIL_STALE: u32 = 3;
/// UUIDs are never forgotten. Counts on any further GPU are `unknown`.
const MAX_UUIDS: usize = 256;

/// A GPU's UUID, as an index that is cheap to compare; `None` where the GPU is unknown.
pub type GpuId = Option<u8>;

pub struct Devices {
    limits: Limits,
    answering: bool,
    uuids: Vec<Arc<str>>,
    readings: Vec<Gpu>,
    read_at: Duration,
    /// `None` for a process on several GPUs.
    placements: FxHashMap<ListedId, GpuId>,
    placed_at: Duration,
}

impl Devices {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            answering: true,
            uuids: Vec::new(),
            readings: Vec::new(),
            read_at: Duration::ZERO,
            placements: FxHashMap::default(),
            placed_at: Duration::ZERO,
        }
    }

    pub fn set_answering(&mut self, answering: bool) {
        self.answering = answering;
        if !answering {
            self.readings.clear();
            self.placements.clear();
        }
    }

    pub fn set_readings(&mut self, readings: Vec<Gpu>, now: Duration) {
        (self.readings, self.read_at) = (readings, now);
    }

    pub fn set_placements(&mut self, placements: Vec<Placement>, polled_at: Duration) {
        self.placed_at = polled_at;
        self.placements.clear();
        for Placement { process, uuid } in placements {
            let gpu = uuid.and_then(|uuid| self.intern(&uuid));
            let placed = self.placements.entry(process).or_insert(gpu);
            if *placed != gpu {
                *placed = None;
            }
        }
    }

    fn intern(&mut self, uuid: &str) -> GpuId {
        let known = self.uuids.iter().position(|known| **known == *uuid);
        if known.is_none() && self.uuids.len() < MAX_UUIDS {
            self.uuids.push(uuid.into());
            return u8::try_from(self.uuids.len() - 1).ok();
        }
        u8::try_from(known?).ok()
    }

    pub fn uuid(&self, gpu: GpuId) -> Option<Arc<str>> {
        self.uuids.get(usize::from(gpu?)).cloned()
    }

    /// `None` if NVML does not list the process.
    pub fn placement(&self, process: ListedId) -> Option<GpuId> {
        self.placements.get(&process).copied()
    }

    /// Whether a poll could still place a process that was first seen at this time.
    pub fn may_yet_place(&self, first_seen: Duration) -> bool {
        self.answering && self.placed_at < first_seen
    }

    pub fn expire(&mut self, now: Duration) {
        let lifetime = self.limits.device_interval * POLLS_UNTIL_STALE;
        if now.saturating_sub(self.read_at) > lifetime {
            self.readings.clear();
        }
        if now.saturating_sub(self.placed_at) > lifetime {
            self.placements.clear();
        }
    }

    /// A traced process lends its labels to its NVML figures, so that the two can be joined.
    pub fn describe(&self, snapshot: &mut Snapshot, traced: &FxHashMap<ListedId, &Process>) {
        let mut usage: BTreeMap<ProcessLabels, Usage> = BTreeMap::new();
        for gpu in &self.readings {
            let Some(uuid) = gpu.uuid.as_deref().map(Arc::<str>::from) else { continue };
            for resident in gpu.processes.iter().flatten() {
                let Some(info) = &resident.info else { continue };
                let process = traced.get(&info.id);
                if process.is_some_and(|process| process.exited_at.is_some()) {
                    continue;
                }
                let comm = process.and_then(|process| process.comm).unwrap_or(info.comm);
                let labels = if usage.len() < self.limits.processes {
                    let workload = process.map_or(&info.workload, |process| &process.labels);
                    let comm = text::label_until_nul(&comm);
                    ProcessLabels::new(info.id.pid, comm, workload.clone(), Some(uuid.clone()))
                } else {
                    ProcessLabels::overflow(Arc::default(), Some(uuid.clone()))
                };
                usage.entry(labels).or_default().add(resident);
            }
        }
        snapshot.gpus.clone_from(&self.readings);
        snapshot.usage = usage.into_iter().collect();
    }
}
