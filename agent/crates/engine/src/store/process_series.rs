//! The processes' series, by label set. A series outlives its process, so that its last counts can
//! be scraped.

use std::collections::HashMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::ledger::{Counters, ProcessLabels, ProcessSeries};
use warpwatch_model::process::ProcessId;

use crate::clock::Clock;
use crate::fairness::{Owner, OwnerCounts};

/// An id is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SeriesId(u64);

struct Entry {
    process: ProcessId,
    /// This is `None` once the series is retired: it counts no more, and only waits to be scraped.
    owner: Option<Owner>,
    series: ProcessSeries,
    expires_at: Option<Duration>,
}

#[derive(Default)]
pub struct ProcessSeriesTable {
    entries: FxHashMap<SeriesId, Entry>,
    /// Processes choose their names, so this map keeps the standard hash, which has a secret key.
    by_labels: HashMap<ProcessLabels, SeriesId>,
    owners: OwnerCounts,
    last_id: u64,
}

impl ProcessSeriesTable {
    /// How many series there are, without the retired ones.
    #[inline]
    pub fn len(&self) -> usize {
        self.owners.total()
    }

    /// These labels, with the generation that keeps them apart from other processes' series.
    pub fn unique_labels(
        &self,
        process: Option<ProcessId>,
        mut labels: ProcessLabels,
    ) -> ProcessLabels {
        let process_of =
            |labels: &ProcessLabels| Some(self.entries.get(self.by_labels.get(labels)?)?.process);
        while process_of(&labels).is_some_and(|other| Some(other) != process) {
            labels.generation += 1;
        }
        labels
    }

    /// Makes the process's series with these labels, or keeps the one that was about to expire.
    pub fn open(
        &mut self,
        process: ProcessId,
        owner: Owner,
        labels: ProcessLabels,
        clock: Clock,
    ) -> SeriesId {
        let labels = self.unique_labels(Some(process), labels);
        self.owners.add(owner);
        if let Some(id) = self.by_labels.get(&labels)
            && let Some(entry) = self.entries.get_mut(id)
        {
            entry.expires_at = None;
            if let Some(before) = entry.owner.replace(owner) {
                self.owners.remove(before);
            }
            return *id;
        }
        self.last_id += 1;
        let id = SeriesId(self.last_id);
        self.by_labels.insert(labels.clone(), id);
        let series =
            ProcessSeries { labels, created_at: clock.unix_now(), counters: Counters::default() };
        self.entries.insert(id, Entry { process, owner: Some(owner), series, expires_at: None });
        id
    }

    pub fn has_donor_for(&self, asker: Owner) -> bool {
        self.owners.known_donor_for(asker).is_some()
    }

    /// Makes room for `asker` if another owner has more, and returns whether it did. A series that
    /// has ended goes first, and else the newest.
    pub fn retire_one_for(
        &mut self,
        asker: Owner,
        max_retired: usize,
        expires_at: Duration,
    ) -> bool {
        if self.entries.len() - self.len() >= max_retired {
            return false;
        }
        let Some(donor) = self.owners.known_donor_for(asker) else { return false };
        let donors = self.entries.iter_mut().filter(|(_, entry)| entry.owner == Some(donor));
        let Some((_, entry)) = donors.max_by_key(|(id, entry)| (entry.expires_at.is_some(), id.0))
        else {
            return false;
        };
        entry.owner = None;
        entry.expires_at.get_or_insert(expires_at);
        self.owners.remove(donor);
        true
    }

    pub fn get(&self, id: SeriesId) -> Option<&ProcessSeries> {
        self.entries.get(&id).map(|entry| &entry.series)
    }

    pub fn labels(&self, id: SeriesId) -> Option<&ProcessLabels> {
        self.get(id).map(|series| &series.labels)
    }

    pub fn is_counting(&self, id: SeriesId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.owner.is_some())
    }

    /// `None` if the series has been retired.
    #[inline]
    pub fn counters(&mut self, id: SeriesId) -> Option<&mut Counters> {
        let entry = self.entries.get_mut(&id).filter(|entry| entry.owner.is_some())?;
        Some(&mut entry.series.counters)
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
            if let Some(owner) = entry.owner {
                self.owners.remove(owner);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &ProcessSeries> {
        self.entries.values().map(|entry| &entry.series)
    }
}
