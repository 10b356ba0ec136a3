//! The state of each source, and whether all have had their first try.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::source::{Source, State, Status};

/// A starting source that has been silent for this long no longer holds up readiness.
const PATIENCE: Duration = Duration::from_millis(1750);

pub struct Sources {
    /// Each with the time that it last reported.
    statuses: BTreeMap<Source, (Status, Duration)>,
    all_tried: bool,
}

impl Sources {
    pub fn new(now: Duration) -> Self {
        let statuses = Source::ALL.map(|source| (source, (Status::starting(), now)));
        Self { statuses: statuses.into(), all_tried: false }
    }

    pub fn set(&mut self, source: Source, status: Status, now: Duration) {
        self.statuses.insert(source, (status, now));
    }

    /// Once true, always true.
    pub fn all_tried(&mut self, now: Duration) -> bool {
        self.all_tried |= self.statuses.values().all(|(status, heard)| {
            status.state != State::Starting || now.saturating_sub(*heard) >= PATIENCE
        });
        self.all_tried
    }

    pub fn is_up(&self, source: Source) -> bool {
        self.statuses.get(&source).is_some_and(|(status, _)| status.state.is_up())
    }

    /// One for each name.
    pub fn statuses(&self) -> Vec<(Source, Status)> {
        let all: Vec<_> =
            self.statuses.iter().map(|(source, (status, _))| (*source, status.clone())).collect();
        let named_alike = all.chunk_by(|a, b| a.0.name() == b.0.name());
        named_alike
            .filter_map(|parts| parts.iter().cloned().reduce(|a, b| (a.0, merge(a.1, b.1))))
            .collect()
    }
}

/// A part that this host has no use for does not count. Otherwise the worse one speaks for both.
fn merge(a: Status, b: Status) -> Status {
    use State as S;
    let rank = |status: &Status| {
        let order = [S::Unsupported, S::Disabled, S::Starting, S::Healthy, S::Degraded, S::Failed];
        order.iter().position(|state| *state == status.state)
    };
    let (better, worse) = if rank(&a) <= rank(&b) { (a, b) } else { (b, a) };
    let is_partly_up = better.state.is_up() && worse.state == S::Failed;
    let has_both = better.state.is_up() || better.state == worse.state;
    Status {
        state: if is_partly_up { S::Degraded } else { worse.state },
        detail: if has_both && better != worse {
            format!("{}; {}", worse.detail, better.detail)
        } else {
            worse.detail
        },
        reason: worse.reason,
    }
}
