//! The workloads' totals, which do not depend on any process staying alive.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::devices::GpuId;
use super::{Counters, Histogram};
use crate::cuda::Operation;
use crate::host::Workload;

/// How long a container's or a job's totals stay after its last process.
const RETENTION: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkloadId(u64);

impl WorkloadId {
    /// Processes that belong to no known workload.
    pub const NONE: Self = Self(0);
    /// Workloads that found the table full.
    const OVERFLOW: Self = Self(1);
}

#[derive(Clone, Debug)]
pub struct GpuTotals {
    pub gpu: GpuId,
    pub uuid: Option<Arc<str>>,
    pub all: Counters,
    /// The share of `all` that is in no process's own series.
    pub unlisted: Option<Box<Counters>>,
}

#[derive(Clone, Debug)]
pub struct Totals {
    pub labels: Arc<Workload>,
    pub by_gpu: Vec<GpuTotals>,
    /// Indexed by [`Operation`].
    pub durations: [Histogram; Operation::ALL.len()],
    last_alive: Duration,
}

impl Totals {
    fn new(labels: Arc<Workload>, now: Duration) -> Self {
        Self { labels, by_gpu: Vec::new(), durations: Default::default(), last_alive: now }
    }

    #[inline]
    pub fn on_gpu(
        &mut self,
        gpu: GpuId,
        uuid: impl FnOnce() -> Option<Arc<str>>,
    ) -> &mut GpuTotals {
        let index = self.by_gpu.iter().position(|totals| totals.gpu == gpu).unwrap_or_else(|| {
            self.by_gpu.push(GpuTotals {
                gpu,
                uuid: uuid(),
                all: Counters::default(),
                unlisted: None,
            });
            self.by_gpu.len() - 1
        });
        &mut self.by_gpu[index]
    }
}

pub struct Workloads {
    totals: FxHashMap<WorkloadId, Totals>,
    by_labels: HashMap<Arc<Workload>, WorkloadId>,
    last_id: u64,
    /// Including the two permanent entries.
    capacity: usize,
}

impl Workloads {
    pub fn new(limit: usize) -> Self {
        let overflow = Workload { unit: Some("other".to_owned()), ..Workload::default() };
        let permanent =
            [(WorkloadId::NONE, Arc::default()), (WorkloadId::OVERFLOW, Arc::new(overflow))];
        Self {
            by_labels: permanent.iter().map(|(id, labels)| (labels.clone(), *id)).collect(),
            capacity: limit + permanent.len(),
            totals: permanent
                .map(|(id, labels)| (id, Totals::new(labels, Duration::ZERO)))
                .into_iter()
                .collect(),
            last_id: WorkloadId::OVERFLOW.0,
        }
    }

    pub fn open(&mut self, labels: &Arc<Workload>, now: Duration) -> WorkloadId {
        if let Some(id) = self.by_labels.get(labels).copied() {
            self.keep_alive(id, now);
            return id;
        }
        if self.totals.len() >= self.capacity {
            return WorkloadId::OVERFLOW;
        }
        self.last_id += 1;
        let id = WorkloadId(self.last_id);
        self.by_labels.insert(labels.clone(), id);
        self.totals.insert(id, Totals::new(labels.clone(), now));
        id
    }

    #[inline]
    pub fn totals(&mut self, id: WorkloadId) -> Option<&mut Totals> {
        self.totals.get_mut(&id)
    }

    pub fn keep_alive(&mut self, id: WorkloadId, now: Duration) {
        if let Some(totals) = self.totals.get_mut(&id) {
            totals.last_alive = now;
        }
    }

    /// A container or a job that has ended does not come back, but a unit may, so an idle unit
    /// keeps its totals until the table runs short of room.
    pub fn expire(&mut self, now: Duration) {
        let is_crowded = self.totals.len() > self.capacity * 3 / 4;
        self.totals.retain(|id, totals| {
            matches!(*id, WorkloadId::NONE | WorkloadId::OVERFLOW)
                || now.saturating_sub(totals.last_alive) < RETENTION
                || (totals.labels.can_recur() && !is_crowded)
        });
        self.by_labels.retain(|_, id| self.totals.contains_key(id));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Totals> {
        self.totals.values().filter(|totals| !totals.by_gpu.is_empty())
    }
}
