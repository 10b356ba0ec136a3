//! The status of each source, and whether all have had their first try.

use std::time::Duration;

use warpwatch_model::source::{Source, SourceState, SourceStatus, reason};

use crate::clock::Clock;
use crate::config::ExpectedSource;

/// A starting source that has been silent for this long no longer delays readiness.
const STARTING_SILENCE_LIMIT: Duration = Duration::from_millis(1750);

struct Entry {
    expected: ExpectedSource,
    /// A source that does not delay readiness has none, and is not shown, until it first reports.
    status: Option<SourceStatus>,
    reported_at: Duration,
}

pub struct SourceTable {
    entries: Vec<Entry>,
    all_tried: bool,
}

impl SourceTable {
    pub fn new(sources: Vec<ExpectedSource>, now: Duration) -> Self {
        let entry = |expected: ExpectedSource| Entry {
            status: expected.delays_readiness.then(SourceStatus::starting),
            expected,
            reported_at: now,
        };
        Self { entries: sources.into_iter().map(entry).collect(), all_tried: false }
    }

    pub fn set(&mut self, source: &Source, status: SourceStatus, now: Duration) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.expected.source == *source)
        {
            entry.status = Some(status);
            entry.reported_at = now;
        }
    }

    /// Once this is true, it stays true.
    pub fn all_tried(&mut self, clock: Clock) -> bool {
        let is_starting = |entry: &Entry| {
            entry.status.as_ref().is_some_and(|status| status.state == SourceState::Starting)
                && clock.since(entry.reported_at) < STARTING_SILENCE_LIMIT
        };
        self.all_tried |= !self.entries.iter().any(is_starting);
        self.all_tried
    }

    fn reported(&self) -> impl Iterator<Item = (&Source, &SourceStatus)> {
        self.entries
            .iter()
            .filter_map(|entry| Some((&entry.expected.source, entry.status.as_ref()?)))
    }

    pub fn is_up(&self, wanted: &Source) -> bool {
        self.reported().any(|(source, status)| source == wanted && status.state.is_up())
    }

    /// Whether the source is starting, or has not said yet that its pause is over.
    pub fn is_expected_soon(&self, wanted: &Source) -> bool {
        self.has_reason(wanted, reason::PAUSED)
            || self
                .reported()
                .any(|(source, status)| source == wanted && status.state == SourceState::Starting)
    }

    pub fn has_reason(&self, wanted: &Source, reason: &str) -> bool {
        self.reported().any(|(source, status)| source == wanted && status.reason == reason)
    }

    /// Sources that share a name get one status.
    pub fn statuses(&self) -> Vec<(Source, SourceStatus)> {
        let mut merged: Vec<(Source, SourceStatus)> = Vec::new();
        for (source, status) in self.reported() {
            match merged.iter_mut().find(|(whole, _)| whole.name() == source.name()) {
                Some((_, so_far)) => *so_far = merge(so_far, status),
                None => merged.push((source.without_part(), status.clone())),
            }
        }
        merged
    }
}

/// A part that this host has no use for does not count. Otherwise the worse one speaks for both.
fn merge(a: &SourceStatus, b: &SourceStatus) -> SourceStatus {
    use SourceState::{Degraded, Disabled, Failed, Healthy, Starting, Unsupported};
    let rank = |status: &SourceStatus| {
        let order = [Unsupported, Disabled, Starting, Healthy, Degraded, Failed];
        order.iter().position(|state| *state == status.state)
    };
    let (better, worse) = if rank(a) <= rank(b) { (a, b) } else { (b, a) };
    let mut merged = worse.clone();
    if better.state.is_up() && worse.state == Failed {
        merged.state = Degraded;
    }
    let both_matter = better.state.is_up() || better.state == worse.state;
    if both_matter && better != worse {
        merged.detail = format!("{}; {}", worse.message(), better.message());
        merged.remedy = None;
    }
    merged
}
