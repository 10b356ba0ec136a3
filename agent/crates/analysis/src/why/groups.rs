//! Puts together the sides that a job's ranks have of each communicator.

use std::collections::{BTreeMap, BTreeSet};

use warpwatch_model::host_report::Activity;
use warpwatch_model::ranks::Communicator;

use super::job::Member;
use super::wording;

/// One rank's side of a communicator.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// The index of its process in the job.
    pub member: usize,
    pub calls: &'a Communicator,
}

/// A communicator, as far as its ranks were seen.
pub struct RankGroup<'a> {
    pub id: &'a str,
    pub size: u32,
    /// The key is the rank in this communicator.
    pub sides: BTreeMap<u32, Side<'a>>,
    /// Whether its sides contradict each other, as those of two jobs with the same id do.
    pub is_ambiguous: bool,
}

impl<'a> RankGroup<'a> {
    /// Lists the communicators that some living process still has open.
    pub fn all_open(job: &[Member<'a>]) -> Vec<Self> {
        let has_exited = |member: usize| job[member].activity == Activity::Exited;
        let is_over = |side: &Side| side.calls.is_closed || has_exited(side.member);
        let mut groups = BTreeMap::new();
        for (member, process) in job.iter().enumerate() {
            for (identity, calls) in process.communicators() {
                let (id, size) = (identity.id.as_str(), identity.size);
                let new = || Self { id, size, sides: BTreeMap::new(), is_ambiguous: false };
                let group = groups.entry(id).or_insert_with(new);
                let side = Side { member, calls };
                let kept = group.sides.entry(identity.rank).or_insert(side);
                // With a fixed NCCL_COMM_ID, a restarted job has the id of the run before it.
                if is_over(kept) && !is_over(&side) {
                    *kept = side;
                }
                let is_second = !std::ptr::eq(kept.calls, calls) && !is_over(&side);
                group.is_ambiguous |= is_second || size != group.size || identity.rank >= size;
            }
        }
        groups.into_values().filter(|group| !group.sides.values().all(is_over)).collect()
    }

    /// One rank may run eagerly what another replays from a graph, so graphs rule a comparison out.
    fn allows_comparing(&self) -> bool {
        !self.is_ambiguous && !self.sides.values().any(|side| side.calls.is_in_graph)
    }

    /// The sides whose counts can be compared, each with its rank.
    pub fn counted_sides(&self) -> impl Iterator<Item = (u32, Side<'a>)> + Clone {
        let allows_comparing = self.allows_comparing();
        let sides = self.sides.iter().map(|(rank, side)| (*rank, *side));
        sides.filter(move |(_, side)| allows_comparing && side.calls.is_fully_counted)
    }

    pub fn has_at_most_two_counts(&self) -> bool {
        let counts = self.counted_sides().map(|(_, side)| side.calls.collectives);
        counts.collect::<BTreeSet<_>>().len() <= 2
    }

    pub fn lacks_ranks(&self) -> bool {
        self.sides.len() < self.size as usize
    }

    /// Says why the counts may not show a rank that the others wait for, if they may not.
    pub fn blind_spot(&self) -> Option<String> {
        let id = self.id;
        let any =
            |test: fn(&Communicator) -> bool| self.sides.values().any(|side| test(side.calls));
        Some(if self.is_ambiguous {
            format!("several processes claim the same rank of communicator {id}, or other sizes")
        } else if self.lacks_ranks() {
            let missing = wording::missing_ranks(self.sides.keys().copied(), self.size);
            format!(
                "no agent that answered has seen {missing} of the {} in communicator {id}",
                self.size
            )
        } else if any(|calls| calls.is_in_graph) {
            format!(
                "graphs replay the collectives of communicator {id}, and replays are not counted"
            )
        } else if any(|calls| !calls.is_fully_counted) {
            format!(
                "the counts of communicator {id} cannot be compared, because an agent started after \
                 it was made or has missed calls"
            )
        } else if any(|calls| calls.lacks_peers) {
            format!("communicator {id} has more peers for sends and receives than are counted")
        } else {
            return None;
        })
    }
}
