//! Which of a workload's kernels get series of their own. Half of the places go to the first
//! kernels seen. The rest are earned by a sustained rate, so that start-up kernels cannot take
//! them all. No name ever loses its place, so no counter falls.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::charge::Name;

/// A place is earned by this many launches in each of so many rounds of about a second. A job that
/// queues a long step and then waits for it has quiet rounds between them.
const SUSTAINED_LAUNCHES: u64 = 5;
const SUSTAINED_ROUNDS: u32 = 3;
const MAX_QUIET_ROUNDS: u32 = 30;
const MAX_CANDIDATES: usize = 1024;

/// The first two places.
pub const UNKNOWN: usize = 0;
const OTHER: usize = 1;

struct Candidate {
    name: Name,
    launches: u64,
    rounds: u32,
    quiet_rounds: u32,
}

pub struct Places {
    limit: usize,
    /// By place. Holding the names keeps their addresses, which are the keys below, unique.
    pub names: Vec<Name>,
    places: FxHashMap<usize, usize>,
    candidates: FxHashMap<usize, Candidate>,
}

fn key(name: &Name) -> usize {
    Arc::as_ptr(name).addr()
}

impl Places {
    pub fn new(limit: usize) -> Self {
        let names = vec!["unknown".into(), "other".into()];
        Self { limit, names, places: FxHashMap::default(), candidates: FxHashMap::default() }
    }

    /// Where these launches of a kernel count.
    #[inline]
    pub fn place(&mut self, name: &Name, launches: u64) -> usize {
        match self.places.get(&key(name)) {
            Some(place) => *place,
            None => self.place_newcomer(name, launches),
        }
    }

    fn place_newcomer(&mut self, name: &Name, launches: u64) -> usize {
        if self.names[..=OTHER].contains(name) || self.places.len() >= self.limit {
            return OTHER;
        }
        if self.places.len() < self.limit.div_ceil(2) {
            return self.award(name.clone());
        }
        let is_full = self.candidates.len() >= MAX_CANDIDATES;
        match self.candidates.get_mut(&key(name)) {
            Some(candidate) => candidate.launches += launches,
            // Misra and Gries: all pay one launch, which frequent kernels can afford.
            None if is_full => self.candidates.retain(|_, candidate| {
                candidate.launches = candidate.launches.saturating_sub(1);
                candidate.launches > 0 || candidate.rounds > 0
            }),
            None => {
                let new = Candidate { name: name.clone(), launches, rounds: 0, quiet_rounds: 0 };
                self.candidates.insert(key(name), new);
            }
        }
        OTHER
    }

    fn award(&mut self, name: Name) -> usize {
        self.places.insert(key(&name), self.names.len());
        self.names.push(name);
        self.names.len() - 1
    }

    pub fn end_round(&mut self) {
        let mut sustained: Vec<_> = std::mem::take(&mut self.candidates).into_values().collect();
        sustained.retain_mut(|candidate| {
            let was_busy = candidate.launches >= SUSTAINED_LAUNCHES;
            candidate.rounds += u32::from(was_busy);
            candidate.quiet_rounds = if was_busy { 0 } else { candidate.quiet_rounds + 1 };
            candidate.rounds > 0 && candidate.quiet_rounds <= MAX_QUIET_ROUNDS
        });
        sustained.sort_by(|a, b| b.launches.cmp(&a.launches).then_with(|| a.name.cmp(&b.name)));
        // Half of the table stays free for newcomers, which also bounds what a full table costs.
        for candidate in sustained.into_iter().take(MAX_CANDIDATES / 2) {
            if self.places.len() >= self.limit {
                return self.candidates.clear();
            } else if candidate.rounds >= SUSTAINED_ROUNDS {
                self.award(candidate.name);
            } else {
                self.candidates
                    .insert(key(&candidate.name), Candidate { launches: 0, ..candidate });
            }
        }
    }
}
