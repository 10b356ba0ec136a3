//! What the driver states of all processes share: the names, and the limits on their size. A shared
//! limit refuses nobody. Once it is passed, `processes/reclaim.rs` shrinks the largest holders.

use rustc_hash::FxHashMap;
use warpwatch_model::losses::{Loss, Losses};

use super::distrusted::DistrustedDrivers;
use super::interner::NameInterner;

/// How many entries the memory and kernel tables of all processes may have, and those of one.
const MAX_ENTRIES: usize = 512 * 1024;
const MAX_ENTRIES_EACH: usize = 128 * 1024;
const MAX_NAME_BYTES: usize = 32 << 20;
/// Copying a table of this size costs the agent less than the fork costs its process.
const SMALL_COPY: usize = 1024;
/// How many entries of larger tables may be copied for one user between two sweeps.
const MAX_COPIED_EACH: usize = 256 * 1024;

#[derive(Clone, Copy)]
pub enum SharedLimit {
    Entries,
    NameBytes,
}

impl SharedLimit {
    pub fn size(self) -> usize {
        match self {
            Self::Entries => MAX_ENTRIES,
            Self::NameBytes => MAX_NAME_BYTES,
        }
    }
}

#[derive(Default)]
pub struct DriverTables {
    names: NameInterner,
    distrusted: DistrustedDrivers,
    /// This only rises between counts, so it is an upper bound.
    entries: usize,
    /// The size of the names when the unused ones were last dropped.
    used_name_bytes: usize,
    /// How many entries have been copied for each user since the last sweep.
    copied: FxHashMap<Option<u32>, usize>,
}

impl DriverTables {
    pub fn with<'a>(&'a mut self, losses: &'a mut Losses) -> TableAccess<'a> {
        let Self { names, distrusted, entries, copied, .. } = self;
        TableAccess { names, distrusted, entries, copied, user: None, losses }
    }

    /// Drops the names that nothing uses, and takes a fresh count of the entries.
    pub fn sweep(&mut self, entries: usize) {
        self.drop_unused_names();
        self.entries = entries;
        self.copied.clear();
    }

    fn drop_unused_names(&mut self) {
        self.names.drop_unused();
        self.used_name_bytes = self.names.bytes();
    }

    #[inline]
    pub fn may_be_over(&self, limit: SharedLimit) -> bool {
        match limit {
            SharedLimit::Entries => self.entries > MAX_ENTRIES,
            // Workloads' series hold names too, and those cannot be reclaimed. Without the second
            // condition, they could cause a count at every call.
            SharedLimit::NameBytes => {
                self.names.bytes() > MAX_NAME_BYTES
                    && self.names.bytes() > self.used_name_bytes + MAX_NAME_BYTES / 16
            }
        }
    }

    /// Takes what the processes hold after the largest have been shrunk.
    pub fn note_reclaimed(&mut self, limit: SharedLimit, held: usize) {
        match limit {
            SharedLimit::Entries => self.entries = held,
            SharedLimit::NameBytes => self.drop_unused_names(),
        }
    }
}

/// The shared tables, with the counters of what finds no room in them.
pub struct TableAccess<'a> {
    pub names: &'a mut NameInterner,
    pub distrusted: &'a mut DistrustedDrivers,
    entries: &'a mut usize,
    copied: &'a mut FxHashMap<Option<u32>, usize>,
    pub user: Option<u32>,
    pub losses: &'a mut Losses,
}

impl TableAccess<'_> {
    /// Says whose process the tables are used for.
    pub fn for_user(self, user: Option<u32>) -> Self {
        Self { user, ..self }
    }

    /// Reserves an entry for a process's table that has `own` already. A refusal counts as a loss.
    pub fn try_reserve(&mut self, own: usize) -> bool {
        self.reserve_if(own < MAX_ENTRIES_EACH, 1)
    }

    /// Reserves a copy of a table that a fork has shared. A refusal counts as a loss.
    pub fn try_reserve_copy(&mut self, entries: usize) -> bool {
        if entries <= SMALL_COPY {
            return self.reserve_if(true, entries);
        }
        let copied = self.copied.entry(self.user).or_default();
        let has_room = *copied + entries <= MAX_COPIED_EACH;
        if has_room {
            *copied += entries;
        }
        self.reserve_if(has_room, entries)
    }

    fn reserve_if(&mut self, has_room: bool, entries: usize) -> bool {
        if has_room {
            *self.entries += entries;
        } else {
            self.losses.add(Loss::DriverTableFull, 1);
        }
        has_room
    }
}
