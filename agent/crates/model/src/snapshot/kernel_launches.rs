//! The kernels that one process launches, for the views that drill down to it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

const MAX_NAMES: usize = 128;

/// A short name that the engine holds once, however many processes use it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InternedName {
    /// No other text ever gets this id, so comparing ids is enough.
    pub id: u64,
    pub text: Arc<str>,
}

#[derive(Clone, Debug)]
struct Count {
    name: Arc<str>,
    launches: u64,
    is_recent: bool,
}

#[derive(Clone, Debug, Default)]
pub struct KernelLaunches {
    /// The key is the name's id.
    named: FxHashMap<u64, Count>,
    unknown: u64,
    other: u64,
}

impl KernelLaunches {
    #[inline]
    pub fn add(&mut self, name: Option<&InternedName>, launches: u64) {
        let has_room = self.named.len() < MAX_NAMES;
        let Some(name) = name else {
            self.unknown += launches;
            return;
        };
        match self.named.get_mut(&name.id) {
            Some(count) => {
                count.launches += launches;
                count.is_recent = true;
            }
            None if has_room => {
                let count = Count { name: name.text.clone(), launches, is_recent: true };
                self.named.insert(name.id, count);
            }
            None => self.other += launches,
        }
    }

    pub fn is_full(&self) -> bool {
        self.named.len() >= MAX_NAMES
    }

    /// Adds the kernels that were not launched since the last call to `other`, to make room.
    pub fn drop_idle(&mut self) {
        let idle = self.named.extract_if(|_, count| !std::mem::take(&mut count.is_recent));
        self.other += idle.map(|(_, count)| count.launches).sum::<u64>();
    }

    /// The most launched first. Those beyond `limit` are added to `other`.
    pub fn top(&self, limit: usize) -> Vec<(&str, u64)> {
        let mut all: Vec<_> =
            self.named.values().map(|count| (&*count.name, count.launches)).collect();
        all.sort_by_key(|(name, launches)| (std::cmp::Reverse(*launches), *name));
        let rest: u64 = all.drain(limit.min(all.len())..).map(|(_, launches)| launches).sum();
        let nameless = [("unknown", self.unknown), ("other", self.other + rest)];
        all.extend(nameless.into_iter().filter(|(_, launches)| *launches > 0));
        all
    }
}
