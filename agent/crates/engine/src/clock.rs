//! The time as the engine was last told it. The engine never reads a clock itself.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// The time on the monotonic clock, which the probes stamp events with too.
    pub now: Duration,
    /// Unix time less monotonic time. It changes when the wall clock is stepped.
    pub unix_offset: Duration,
}

impl Clock {
    #[inline]
    pub fn to_unix(self, monotonic: Duration) -> Duration {
        monotonic + self.unix_offset
    }

    #[inline]
    pub fn unix_now(self) -> Duration {
        self.to_unix(self.now)
    }

    #[inline]
    pub fn since(self, earlier: Duration) -> Duration {
        self.now.saturating_sub(earlier)
    }
}
