//! One process's communicators. An open one is found by its address, which the next may get again.

use std::collections::VecDeque;
use std::time::Duration;

use agent_common::communicator::{CommunicationArgs, Identity};
use rustc_hash::FxHashMap;
use warpwatch_model::losses::{Loss, Losses};

use super::communicator::{CommunicatorState, ENTRIES_PER_COMMUNICATOR};

/// This includes the closed ones that are still shown.
const MAX_COMMUNICATORS: usize = 256;

/// How many communicators have had one hash on one device.
struct HashUses {
    hash: u64,
    device: u16,
    count: u32,
}

#[derive(Default)]
pub struct CommunicatorTable {
    open: FxHashMap<u64, CommunicatorState>,
    /// These are in the order in which they were closed.
    closed: VecDeque<CommunicatorState>,
    /// This does not expire by time, which would differ from rank to rank.
    hash_uses: VecDeque<HashUses>,
    added: u64,
    /// Whether an open one was refused or dropped, and so could come back as new.
    has_lost_one: bool,
}

impl CommunicatorTable {
    /// The communicator of an operation, or `None` if there is no room for it.
    pub fn find_or_add(
        &mut self,
        operation: &CommunicationArgs,
        now: Duration,
        losses: &mut Losses,
    ) -> Option<&mut CommunicatorState> {
        let address = operation.address;
        // A read can fail for a moment, so a call without an identity says nothing against one.
        let seen = Some(operation.identity).filter(Identity::is_valid);
        let known = self.open.get(&address).and_then(|known| known.identity);
        if known.zip(seen).is_some_and(|((known, _), seen)| known != seen) {
            self.close(address, now);
        }
        if !self.open.contains_key(&address) {
            self.add(address, losses)?;
        }
        let communicator = self.open.get_mut(&address)?;
        if communicator.identity.is_none()
            && let Some(seen) = seen
        {
            communicator.identity = Some((seen, next_ordinal(&mut self.hash_uses, seen)));
        }
        Some(communicator)
    }

    #[cold]
    fn add(&mut self, address: u64, losses: &mut Losses) -> Option<()> {
        if self.open.len() + self.closed.len() >= MAX_COMMUNICATORS {
            losses.add(Loss::RankTableFull, 1);
            if self.closed.pop_front().is_none() {
                self.has_lost_one = true;
                return None;
            }
        }
        self.added += 1;
        let mut communicator = CommunicatorState::default();
        communicator.position = self.added;
        communicator.may_lack_calls = self.has_lost_one;
        self.open.insert(address, communicator);
        Some(())
    }

    pub fn close(&mut self, address: u64, now: Duration) {
        if let Some(mut communicator) = self.open.remove(&address) {
            communicator.closed_at = Some(now);
            self.closed.push_back(communicator);
        }
    }

    pub fn forget_closed_before(&mut self, time: Duration) {
        while self.closed.pop_front_if(|oldest| oldest.closed_at < Some(time)).is_some() {}
    }

    pub fn in_order_of_use(&self) -> Vec<&CommunicatorState> {
        let mut all: Vec<_> = self.iter().collect();
        all.sort_by_key(|communicator| communicator.position);
        all
    }

    fn iter(&self) -> impl Iterator<Item = &CommunicatorState> {
        self.open.values().chain(&self.closed)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut CommunicatorState> {
        self.open.values_mut().chain(&mut self.closed)
    }

    fn peer_count(&self) -> usize {
        self.iter().map(CommunicatorState::peer_count).sum()
    }

    /// What it takes of the limit that all processes share.
    pub fn entries(&self) -> usize {
        (self.open.len() + self.closed.len()) * ENTRIES_PER_COMMUNICATOR + self.peer_count()
    }

    /// Drops what matters least, and returns how many peers or communicators went.
    pub fn shed(&mut self) -> usize {
        if !self.closed.is_empty() {
            return std::mem::take(&mut self.closed).len();
        }
        let peers = self.peer_count();
        if 2 * peers >= self.entries() {
            self.iter_mut().for_each(CommunicatorState::drop_peers);
            return peers;
        }
        // The first that a job uses is usually the one of all its ranks.
        let before = self.open.len();
        let first_dropped = self.in_order_of_use().get(before / 2).map_or(0, |one| one.position);
        self.open.retain(|_, communicator| communicator.position < first_dropped);
        self.open.shrink_to_fit();
        self.has_lost_one = true;
        before - self.open.len()
    }
}

/// From NCCL 2.18 to 2.22, two splits of one communicator with one colour have the same hash. The
/// ranks that one process has of one communicator have it too, but each is on its own device.
fn next_ordinal(all: &mut VecDeque<HashUses>, Identity { hash, device, .. }: Identity) -> u32 {
    if let Some(uses) = all.iter_mut().find(|uses| (uses.hash, uses.device) == (hash, device)) {
        uses.count = uses.count.saturating_add(1);
        return uses.count;
    }
    if all.len() == MAX_COMMUNICATORS {
        all.pop_front();
    }
    all.push_back(HashUses { hash, device, count: 1 });
    1
}
