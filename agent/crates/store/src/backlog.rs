//! The entries that have not been written yet. It has the latest copy of each, in bounded memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::entry::{Entry, EntryKind};
use crate::omissions::Missing;

/// While writes succeed, the backlog has to hold a whole batch of the engine's.
const BYTES_WHILE_WRITING: usize = 48 << 20;
/// An agent that has no usable folder keeps this much for as long as it runs.
const BYTES_WHILE_FAILING: usize = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Intake {
    #[default]
    Writing,
    Failing,
    /// Another agent has the folder and records the same jobs, so nothing is lost.
    Discarding,
}

struct Waiting {
    entry: Arc<Entry>,
    bytes: usize,
    /// The entries are written in the order in which they first came.
    arrival: u64,
}

#[derive(Default)]
pub(crate) struct Backlog {
    intake: Intake,
    waiting: BTreeMap<(EntryKind, String), Waiting>,
    bytes: usize,
    arrivals: u64,
    /// The dropped entries that the file does not tell of yet.
    unnoted_drops: BTreeMap<EntryKind, Missing>,
    pub dropped: u64,
}

fn key_of(entry: &Entry) -> (EntryKind, String) {
    let (kind, id) = entry.key();
    (kind, id.to_owned())
}

impl Backlog {
    pub fn set_intake(&mut self, intake: Intake) {
        self.intake = intake;
        if intake == Intake::Discarding {
            *self = Self { intake, dropped: self.dropped, ..Self::default() };
        }
    }

    pub fn push(&mut self, entry: Entry) {
        let limit = match self.intake {
            Intake::Writing => BYTES_WHILE_WRITING,
            Intake::Failing => BYTES_WHILE_FAILING,
            Intake::Discarding => return,
        };
        let (key, bytes) = (key_of(&entry), entry.memory_bytes());
        let earlier = self.waiting.get(&key);
        let total = self.bytes + bytes - earlier.map_or(0, |earlier| earlier.bytes);
        // A later copy may go over the limit, so that a long job's end is not what gets dropped.
        if total > if earlier.is_some() { 2 * BYTES_WHILE_WRITING } else { limit } {
            // A record that is not final will come again.
            if entry.is_final() {
                self.dropped += 1;
                let missing = Missing::one(entry.last_timestamp());
                self.unnoted_drops.entry(key.0).or_default().add(missing);
            }
            return;
        }
        self.arrivals += 1;
        let arrival = earlier.map_or(self.arrivals, |earlier| earlier.arrival);
        self.bytes = total;
        self.waiting.insert(key, Waiting { entry: Arc::new(entry), bytes, arrival });
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn count_of(&self, kind: EntryKind) -> usize {
        self.waiting.keys().filter(|(one, _)| *one == kind).count()
    }

    /// They stay in the backlog until they have been written.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        let mut waiting: Vec<_> = self.waiting.values().collect();
        waiting.sort_unstable_by_key(|waiting| waiting.arrival);
        waiting.into_iter().map(|waiting| waiting.entry.clone()).collect()
    }

    /// Keeps any copy that has come since.
    pub fn remove(&mut self, entries: &[Arc<Entry>]) {
        for entry in entries {
            let key = key_of(entry);
            if self.waiting.get(&key).is_some_and(|latest| Arc::ptr_eq(&latest.entry, entry)) {
                self.bytes -= self.waiting.remove(&key).map_or(0, |removed| removed.bytes);
            }
        }
    }

    pub fn unnoted_drops(&self) -> Vec<(EntryKind, Missing)> {
        self.unnoted_drops.iter().map(|(kind, missing)| (*kind, *missing)).collect()
    }

    pub fn mark_noted(&mut self, drops: &[(EntryKind, Missing)]) {
        for (kind, noted) in drops {
            self.unnoted_drops.entry(*kind).and_modify(|missing| missing.count -= noted.count);
        }
        self.unnoted_drops.retain(|_, missing| missing.count > 0);
    }
}
