//! A stretch of time, in seconds on the monotonic clock.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeSpan {
    pub start: f64,
    pub end: f64,
}

impl TimeSpan {
    pub fn seconds(self) -> f64 {
        self.end - self.start
    }

    /// The shortest span that has both.
    pub fn covering(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The time within the span that is nearest to this one.
    pub fn clamp(self, time: f64) -> f64 {
        time.max(self.start).min(self.end)
    }
}

/// Leaves the time from `earliest` on that the spans cover, in order and without overlaps.
pub fn merge(spans: &mut Vec<TimeSpan>, earliest: f64) {
    spans.retain_mut(|span| {
        span.start = span.start.max(earliest);
        span.start < span.end
    });
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    spans.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
}

pub fn total_seconds(spans: &[TimeSpan]) -> f64 {
    spans.iter().fold(0.0, |sum, span| sum + span.seconds())
}
