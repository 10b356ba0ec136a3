//! The kernels that one process launches, for the views that drill down to it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::charge::Name;

const MAX_NAMES: usize = 128;

#[derive(Clone, Debug)]
struct Count {
    name: Name,
    launches: u64,
    is_recent: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Launched {
    /// By the name's address.
    named: FxHashMap<usize, Count>,
    unknown: u64,
    other: u64,
}

impl Launched {
    #[inline]
    pub(super) fn add(&mut self, name: Option<&Name>, launches: u64) {
        let Some(name) = name else { return self.unknown += launches };
        let (key, has_room) = (Arc::as_ptr(name).addr(), self.named.len() < MAX_NAMES);
        match self.named.get_mut(&key) {
            Some(count) => (count.launches, count.is_recent) = (count.launches + launches, true),
            None if has_room => drop(
                self.named.insert(key, Count { name: name.clone(), launches, is_recent: true }),
            ),
            None => self.other += launches,
        }
    }

    /// A full table gives up the kernels that were not launched since the last round.
    pub(super) fn end_round(this: &mut Arc<Self>) {
        if this.named.len() >= MAX_NAMES {
            let Self { named, other, .. } = Arc::make_mut(this);
            let idle = named.extract_if(|_, count| !std::mem::take(&mut count.is_recent));
            *other += idle.map(|(_, count)| count.launches).sum::<u64>();
        }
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
