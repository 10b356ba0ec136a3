//! How many driver calls were seen to fail in the last minute.

use std::collections::VecDeque;
use std::time::Duration;

use warpwatch_model::snapshot::RecentErrors;

/// The minute is kept as twelve steps of five seconds, and the oldest step drops out whole.
const STEP: Duration = Duration::from_secs(5);
const STEPS: usize = 12;

pub struct ErrorRate {
    /// Each step comes with the time that it began, and the newest is first.
    steps: VecDeque<(Duration, RecentErrors)>,
}

impl ErrorRate {
    pub fn new(now: Duration) -> Self {
        Self { steps: [(now, RecentErrors::default())].into() }
    }

    #[inline]
    pub fn add(&mut self, result: i32, calls: u64) {
        if let Some((_, step)) = self.steps.front_mut() {
            step.results_seen += calls;
            if result != 0 {
                step.errors += calls;
            }
        }
    }

    pub fn tick(&mut self, now: Duration) {
        if self.steps.front().is_some_and(|(since, _)| now >= *since + STEP) {
            self.steps.truncate(STEPS - 1);
            self.steps.push_front((now, RecentErrors::default()));
        }
    }

    pub fn recent(&self, now: Duration) -> RecentErrors {
        self.steps.iter().fold(RecentErrors::default(), |sum, (since, step)| RecentErrors {
            period: now.saturating_sub(*since),
            results_seen: sum.results_seen + step.results_seen,
            errors: sum.errors + step.errors,
        })
    }
}
