//! Counts one process's launches by kernel, for the views that show a process in detail.

use std::sync::Arc;

use rustc_hash::FxHashMap;

const MAX_NAMES: usize = 128;

/// A kernel's short name, which the engine holds once however many processes use it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InternedName {
    /// No other text ever gets this id, so comparing ids is enough.
    pub id: u64,
    pub text: Arc<str>,
}

#[derive(Clone, Debug)]
struct KernelCount {
    name: Arc<str>,
    launches: u64,
    /// Whether the kernel was launched since the last [`KernelLaunches::drop_idle`].
    is_recent: bool,
}

/// One process's launch counts, for a bounded number of kernel names.
#[derive(Clone, Debug, Default)]
pub struct KernelLaunches {
    /// The key is the name's id.
    named: FxHashMap<u64, KernelCount>,
    /// The launches of kernels whose name is not known.
    unknown: u64,
    /// The launches of kernels for which `named` had no room.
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
                let count = KernelCount { name: name.text.clone(), launches, is_recent: true };
                self.named.insert(name.id, count);
            }
            None => self.other += launches,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.named.values().map(|count| &count.name)
    }

    /// Moves every kernel to `other`.
    pub fn drop_names(&mut self) {
        self.other += self.named.drain().map(|(_, count)| count.launches).sum::<u64>();
    }

    pub fn is_full(&self) -> bool {
        self.named.len() >= MAX_NAMES
    }

    /// Makes room by moving to `other` the kernels that were not launched since this was last
    /// called.
    pub fn drop_idle(&mut self) {
        let idle = self.named.extract_if(|_, count| !std::mem::take(&mut count.is_recent));
        self.other += idle.map(|(_, count)| count.launches).sum::<u64>();
    }

    /// Returns names with their launches, and the most launched kernel first. The kernels beyond
    /// `limit` are added to `other`, which comes last with `unknown`.
    pub fn top(&self, limit: usize) -> Vec<(&str, u64)> {
        let mut kernels: Vec<_> =
            self.named.values().map(|count| (&*count.name, count.launches)).collect();
        kernels.sort_by_key(|(name, launches)| (std::cmp::Reverse(*launches), *name));
        let rest: u64 =
            kernels.drain(limit.min(kernels.len())..).map(|(_, launches)| launches).sum();
        let nameless = [("unknown", self.unknown), ("other", self.other + rest)];
        kernels.extend(nameless.into_iter().filter(|(_, launches)| *launches > 0));
        kernels
    }
}
