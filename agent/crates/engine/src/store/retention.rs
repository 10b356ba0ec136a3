//! Decides when a series may be dropped to make room, without losing its last counts.

use std::time::Duration;

use crate::clock::Clock;

#[derive(Clone, Copy)]
pub struct Retention {
    /// The user keeps this above the scrape interval.
    pub period: Duration,
    /// The time of the newest snapshot that an exporter has delivered.
    pub exported_until: Duration,
}

impl Retention {
    /// Whether the retention period has passed since this time.
    pub fn has_passed(self, changed_at: Duration, clock: Clock) -> bool {
        clock.since(changed_at) >= self.period
    }

    /// Whether the value that a counter has had since `changed_at` has had its chance to be seen.
    pub fn has_been_exported(self, changed_at: Duration, clock: Clock) -> bool {
        changed_at < self.exported_until || self.has_passed(changed_at, clock)
    }
}
