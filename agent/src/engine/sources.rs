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

    pub fn statuses(&self) -> Vec<(Source, Status)> {
        self.statuses.iter().map(|(source, (status, _))| (*source, status.clone())).collect()
    }
}
