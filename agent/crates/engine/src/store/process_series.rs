//! The processes' series, by label set. A series outlives its process, so that its last counts can
//! be scraped.

use std::collections::HashMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::ledger::{Counters, ProcessLabels, ProcessSeries};
use warpwatch_model::process::ProcessId;

use crate::clock::Clock;

/// An id is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SeriesId(u64);

struct Entry {
    owner: ProcessId,
    series: ProcessSeries,
    expires_at: Option<Duration>,
}

#[derive(Default)]
pub struct ProcessSeriesTable {
    entries: FxHashMap<SeriesId, Entry>,
    /// Processes choose their names, so this map keeps the standard hash, which has a secret key.
    by_labels: HashMap<ProcessLabels, SeriesId>,
    last_id: u64,
}

impl ProcessSeriesTable {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// These labels, with the generation that keeps them apart from other owners' series.
    pub fn unique_labels(
        &self,
        owner: Option<ProcessId>,
        mut labels: ProcessLabels,
    ) -> ProcessLabels {
        let owner_of =
            |labels: &ProcessLabels| Some(self.entries.get(self.by_labels.get(labels)?)?.owner);
        while owner_of(&labels).is_some_and(|other| Some(other) != owner) {
            labels.generation += 1;
        }
        labels
    }

    /// Makes the owner's series with these labels, or keeps the one that was about to expire.
    pub fn open(&mut self, owner: ProcessId, labels: ProcessLabels, clock: Clock) -> SeriesId {
        let labels = self.unique_labels(Some(owner), labels);
        if let Some(id) = self.by_labels.get(&labels)
            && let Some(entry) = self.entries.get_mut(id)
        {
            entry.expires_at = None;
            return *id;
        }
        self.last_id += 1;
        let id = SeriesId(self.last_id);
        self.by_labels.insert(labels.clone(), id);
        let series =
            ProcessSeries { labels, created_at: clock.unix_now(), counters: Counters::default() };
        self.entries.insert(id, Entry { owner, series, expires_at: None });
        id
    }

    #[inline]
    pub fn counters(&mut self, id: SeriesId) -> Option<&mut Counters> {
        self.entries.get_mut(&id).map(|entry| &mut entry.series.counters)
    }

    pub fn set_expiry(&mut self, id: SeriesId, expires_at: Duration) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.expires_at = Some(expires_at);
        }
    }

    pub fn expire(&mut self, now: Duration) {
        let is_over =
            |_: &SeriesId, entry: &mut Entry| entry.expires_at.is_some_and(|at| at <= now);
        for (_, entry) in self.entries.extract_if(is_over) {
            self.by_labels.remove(&entry.series.labels);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &ProcessSeries> {
        self.entries.values().map(|entry| &entry.series)
    }
}
