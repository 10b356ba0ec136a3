//! Training steps, and the ranges that PyTorch marks them with. All times here are the host's.

use std::time::Duration;

/// What one process's current program has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StepTotals {
    /// The optimizer steps. Several optimizers in one step count once.
    pub steps: u64,
    /// How many of the steps have a duration, and the sum of those. The first has none.
    pub timed_steps: u64,
    pub step_time: Duration,
    /// The time in a data loader's fetches that have returned.
    pub data_wait: Duration,
    /// When the fetch that has not returned yet began, on the monotonic clock.
    pub fetching_since: Option<Duration>,
    /// When the latest step ended, on the monotonic clock.
    pub last_step_at: Option<Duration>,
}
