//! The table of workloads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Limits;
use super::kernels::Places;
use super::totals::Totals;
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
    const PERMANENT: usize = 2;
}

pub struct Entry {
    pub totals: Totals,
    pub kernels: Places,
    last_alive: Duration,
}

pub struct Workloads {
    limits: Limits,
    entries: FxHashMap<WorkloadId, Box<Entry>>,
    by_labels: HashMap<Arc<Workload>, WorkloadId>,
    next_id: u64,
}

impl Workloads {
    pub fn new(limits: Limits) -> Self {
        let mut table =
            Self { limits, entries: FxHashMap::default(), by_labels: HashMap::new(), next_id: 0 };
        let overflow = Workload { unit: Some("other".to_owned()), ..Workload::default() };
        for labels in [Workload::default(), overflow] {
            table.insert(Arc::new(labels), Duration::ZERO);
        }
        table
    }

    fn insert(&mut self, labels: Arc<Workload>, last_alive: Duration) -> WorkloadId {
        let id = WorkloadId(self.next_id);
        self.next_id += 1;
        self.by_labels.insert(labels.clone(), id);
        let totals = Totals::new(labels, self.limits.custom_metrics);
        self.entries.insert(
            id,
            Box::new(Entry { totals, kernels: Places::new(self.limits.kernels), last_alive }),
        );
        id
    }

    fn len(&self) -> usize {
        self.entries.len() - WorkloadId::PERMANENT
    }

    pub fn open(&mut self, labels: &Arc<Workload>, now: Duration) -> WorkloadId {
        match self.by_labels.get(labels).copied() {
            Some(id) => {
                self.keep_alive(id, now);
                id
            }
            None if self.len() >= self.limits.workloads => WorkloadId::OVERFLOW,
            None => self.insert(labels.clone(), now),
        }
    }

    #[inline]
    pub fn get(&mut self, id: WorkloadId) -> Option<&mut Entry> {
        self.entries.get_mut(&id).map(Box::as_mut)
    }

    pub fn keep_alive(&mut self, id: WorkloadId, now: Duration) {
        if let Some(entry) = self.get(id) {
            entry.last_alive = now;
        }
    }

    /// A container or a job that has ended does not come back, but a unit may, so an idle unit
    /// keeps its totals until the table runs short of room.
    pub fn sweep(&mut self, now: Duration) {
        let is_crowded = self.len() > self.limits.workloads * 3 / 4;
        self.entries.retain(|id, entry| {
            entry.kernels.end_round();
            entry.totals.reported.expire(now);
            matches!(*id, WorkloadId::NONE | WorkloadId::OVERFLOW)
                || now.saturating_sub(entry.last_alive) < RETENTION
                || (entry.totals.labels.can_recur() && !is_crowded)
        });
        self.by_labels.retain(|_, id| self.entries.contains_key(id));
    }

    pub fn reported_series(&self) -> usize {
        self.entries.values().map(|entry| entry.totals.reported.series()).sum()
    }

    pub fn totals(&self) -> Vec<Totals> {
        let named = |entry: &Entry| Totals {
            kernel_names: entry.kernels.names.clone(),
            ..entry.totals.clone()
        };
        let mut totals: Vec<_> = self.entries.values().map(|entry| named(entry)).collect();
        totals.sort_by(|a, b| a.labels.cmp(&b.labels));
        totals
    }
}
