//! The stretch of time that a recording covers, in Unix nanoseconds.

use std::time::Duration;

use warpwatch_model::capture::Span;

use crate::clock::Clock;

const SMALLEST_STEP: Duration = Duration::from_millis(50);

pub struct Window {
    /// This is fixed when the recording opens, so that a step of the wall clock moves no span
    /// against another.
    unix_offset: Duration,
    pub has_begun: bool,
    pub start_ns: u64,
    /// This is `u64::MAX` while the end is not known.
    pub end_ns: u64,
}

impl Window {
    pub fn new(clock: Clock) -> Self {
        Self { unix_offset: clock.unix_offset, has_begun: false, start_ns: 0, end_ns: u64::MAX }
    }

    /// Converts a time on the monotonic clock.
    pub fn time_ns(&self, monotonic: Duration) -> u64 {
        (monotonic + self.unix_offset).as_nanos() as u64
    }

    /// Converts a time that an application has read from the wall clock, which may have been
    /// stepped since the recording opened.
    pub fn wall_time_ns(&self, unix_ns: u64, clock: Clock) -> u64 {
        let step_ns = clock.unix_offset.as_nanos() as i128 - self.unix_offset.as_nanos() as i128;
        // The two clocks are read one after the other, so their offset wavers even without a step.
        if step_ns.unsigned_abs() < SMALLEST_STEP.as_nanos() {
            return unix_ns;
        }
        u64::try_from(i128::from(unix_ns) - step_ns).unwrap_or(0)
    }

    pub fn begin(&mut self, start: Duration, length: Option<Duration>) {
        self.has_begun = true;
        self.start_ns = self.time_ns(start);
        self.end_ns = length.map_or(u64::MAX, |length| self.time_ns(start + length));
    }

    pub fn overlaps(&self, span: &Span) -> bool {
        span.end_ns() >= self.start_ns && span.start_ns <= self.end_ns
    }

    /// Makes the window end at this time, unless it has ended earlier.
    pub fn end_by(&mut self, time_ns: u64) {
        self.end_ns = self.end_ns.min(time_ns).max(self.start_ns);
    }
}
