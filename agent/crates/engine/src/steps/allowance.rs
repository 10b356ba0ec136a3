//! Holds the cost of one process's ranges to a share of its time. It is a token bucket that can go
//! into debt, because the probes come off only some time after it is empty.

use std::time::Duration;

/// A burst may cost what the budget allows in this time.
const BURST: Duration = Duration::from_secs(30);
/// The rest of the budget covers the burst, and traps that cost more than in the agent's own test.
const REFILLED_SHARE: f64 = 0.8;

pub struct Allowance {
    budget: f64,
    /// This is in seconds of the probes' time.
    left: f64,
    refilled_at: Duration,
    pub is_exhausted: bool,
}

impl Allowance {
    pub fn new(budget: f64, now: Duration) -> Self {
        Self { budget, left: budget * BURST.as_secs_f64(), refilled_at: now, is_exhausted: false }
    }

    fn capacity(&self) -> f64 {
        self.budget * BURST.as_secs_f64()
    }

    fn refill(&mut self, now: Duration) {
        let gained = now.saturating_sub(self.refilled_at).as_secs_f64() * self.budget;
        self.left = self.capacity().min(self.left + gained * REFILLED_SHARE);
        self.refilled_at = self.refilled_at.max(now);
    }

    pub fn spend(&mut self, cost: Duration, at: Duration) {
        self.refill(at);
        self.left -= cost.as_secs_f64();
    }

    /// Once empty, it stays exhausted until it is full, so that the next window holds whole steps.
    pub fn update(&mut self, now: Duration) {
        self.refill(now);
        self.is_exhausted = self.left < if self.is_exhausted { self.capacity() } else { 0.0 };
    }

    pub fn forgive(&mut self, now: Duration) {
        *self = Self::new(self.budget, now);
    }
}
