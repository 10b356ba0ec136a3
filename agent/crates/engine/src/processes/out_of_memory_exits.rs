//! The processes that have lately exited after running out of GPU memory.

use std::collections::VecDeque;

use warpwatch_model::snapshot::OutOfMemoryExit;

use crate::clock::Clock;
use crate::fairness::{self, Holding, Owner};

const MAX_EXITS: usize = 256;

/// The latest comes first.
#[derive(Default)]
pub struct OutOfMemoryExits(VecDeque<(Owner, OutOfMemoryExit)>);

impl OutOfMemoryExits {
    pub fn iter(&self) -> impl Iterator<Item = &OutOfMemoryExit> {
        self.0.iter().map(|(_, exit)| exit)
    }

    /// [`Self::trim`] has to follow in the same turn.
    pub fn add(&mut self, owner: Owner, exit: OutOfMemoryExit) {
        self.0.push_front((owner, exit));
    }

    /// Drops the exits that are no longer shown, and then the oldest of the owners with the most.
    pub fn trim(&mut self, clock: Clock) {
        self.0.retain(|(_, exit)| clock.since(exit.exited_at) < OutOfMemoryExit::SHOWN_FOR);
        let indexed = self.0.iter().enumerate();
        let holdings = indexed.map(|(item, (owner, _))| Holding { owner: *owner, amount: 1, item });
        let mut excess = fairness::excess(holdings, MAX_EXITS);
        excess.sort_unstable();
        for index in excess.into_iter().rev() {
            self.0.remove(index);
        }
    }
}
