//! The ranks that have lately exited. The others may be waiting for one of them.

use std::collections::VecDeque;
use std::time::Duration;

use warpwatch_model::losses::{Loss, Losses};
use warpwatch_model::ranks::{RankObservation, RankSeries};

use super::communicator::ENTRIES_PER_COMMUNICATOR;
use crate::fairness::{self, Holding, Owner};

/// This is room for 512 ranks with one communicator each.
const MAX_ENTRIES: usize = 1024 * ENTRIES_PER_COMMUNICATOR;

/// All that a snapshot can have about one process as a rank.
pub struct RankReport {
    pub observation: RankObservation,
    /// Each comes with the time at which it goes, unless it is open.
    pub series: Vec<(RankSeries, Option<Duration>)>,
}

impl RankReport {
    pub fn is_observed_at(&self, now: Duration) -> bool {
        self.observation.exited_at.is_none_or(|at| now < at + RankObservation::SHOWN_AFTER_EXIT)
    }

    pub fn series_at(&self, now: Duration) -> impl Iterator<Item = &RankSeries> {
        let shown = self.series.iter().filter(move |(_, end)| end.is_none_or(|end| now < end));
        shown.map(|(series, _)| series)
    }

    fn entries(&self) -> usize {
        let communicators = &self.observation.communicators;
        let peers: usize = communicators.iter().map(|one| one.peers.len()).sum();
        (1 + communicators.len()) * ENTRIES_PER_COMMUNICATOR + peers
    }
}

/// The latest comes first.
#[derive(Default)]
pub struct ExitedRanks(VecDeque<(Owner, RankReport)>);

impl ExitedRanks {
    pub fn iter(&self) -> impl Iterator<Item = &RankReport> {
        self.0.iter().map(|(_, report)| report)
    }

    /// [`Self::trim`] has to follow in the same turn.
    pub fn add(&mut self, owner: Owner, report: RankReport) {
        self.0.push_front((owner, report));
    }

    /// Drops the ranks that are no longer shown, and then those of the owners with the most.
    pub fn trim(&mut self, now: Duration, losses: &mut Losses) {
        self.0.retain(|(_, rank)| rank.is_observed_at(now) || rank.series_at(now).next().is_some());
        let holdings = self.0.iter().enumerate().map(|(item, (owner, report))| Holding {
            owner: *owner,
            amount: report.entries(),
            item,
        });
        let mut excess = fairness::excess(holdings, MAX_ENTRIES);
        losses.add(Loss::RankTableFull, excess.len() as u64);
        excess.sort_unstable();
        for index in excess.into_iter().rev() {
            self.0.remove(index);
        }
    }
}
