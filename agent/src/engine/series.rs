//! The processes' counters, by label set. They outlive their process, so that its last counts
//! can be scraped.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Counters, ProcessId};
use crate::host::Workload;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessLabels {
    /// `None` for the bucket of processes that have no series of their own.
    pub pid: Option<u32>,
    pub comm: String,
    pub workload: Arc<Workload>,
    pub uuid: Option<Arc<str>>,
    /// Above 0 only when a pid is used again while its last owner's equal labels are still shown.
    pub generation: u32,
}

impl ProcessLabels {
    pub fn new(pid: u32, comm: String, workload: Arc<Workload>, uuid: Option<Arc<str>>) -> Self {
        Self { pid: Some(pid), comm, workload, uuid, generation: 0 }
    }

    pub fn overflow(workload: Arc<Workload>, uuid: Option<Arc<str>>) -> Self {
        Self { pid: None, comm: "other".to_owned(), workload, uuid, generation: 0 }
    }
}

/// Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SeriesId(u64);

struct Series {
    owner: ProcessId,
    counters: Counters,
    expires_at: Option<Duration>,
}

#[derive(Default)]
pub struct SeriesTable {
    series: FxHashMap<SeriesId, Series>,
    /// Processes choose their names, so this one keeps the standard, keyed hash.
    by_labels: HashMap<ProcessLabels, SeriesId>,
    last_id: u64,
}

impl SeriesTable {
    #[inline]
    pub fn len(&self) -> usize {
        self.series.len()
    }

    /// These labels, with the generation that keeps them apart from other owners' series.
    pub fn labels_of(&self, owner: Option<ProcessId>, mut labels: ProcessLabels) -> ProcessLabels {
        let owner_of =
            |labels: &ProcessLabels| Some(self.series.get(self.by_labels.get(labels)?)?.owner);
        while owner_of(&labels).is_some_and(|other| Some(other) != owner) {
            labels.generation += 1;
        }
        labels
    }

    /// The owner's series with these labels, made or brought back from retirement.
    pub fn open(&mut self, owner: ProcessId, labels: ProcessLabels) -> SeriesId {
        let labels = self.labels_of(Some(owner), labels);
        if let Some((id, series)) =
            self.by_labels.get(&labels).and_then(|id| Some((*id, self.series.get_mut(id)?)))
        {
            series.expires_at = None;
            return id;
        }
        self.last_id += 1;
        let id = SeriesId(self.last_id);
        self.by_labels.insert(labels, id);
        self.series.insert(id, Series { owner, counters: Counters::default(), expires_at: None });
        id
    }

    #[inline]
    pub fn counters(&mut self, id: SeriesId) -> Option<&mut Counters> {
        self.series.get_mut(&id).map(|series| &mut series.counters)
    }

    pub fn retire(&mut self, id: SeriesId, expires_at: Duration) {
        if let Some(series) = self.series.get_mut(&id) {
            series.expires_at = Some(expires_at);
        }
    }

    pub fn expire(&mut self, now: Duration) {
        let before = self.series.len();
        self.series.retain(|_, series| series.expires_at.is_none_or(|time| now < time));
        if self.series.len() < before {
            self.by_labels.retain(|_, id| self.series.contains_key(id));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ProcessLabels, &Counters)> {
        self.by_labels
            .iter()
            .filter_map(|(labels, id)| Some((labels, &self.series.get(id)?.counters)))
    }
}
