//! A histogram of whole numbers: nanoseconds, bytes or a custom metric's argument.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The bounds for driver calls. A launch takes microseconds, and a copy or a wait can take seconds.
pub const CALL_NS: &[u64] = &[10_000, 100_000, 1_000_000, 10_000_000, 1_000_000_000];
/// The bounds for compilations and module loads.
pub const COMPILATION_NS: &[u64] = &[10_000_000, 100_000_000, 1_000_000_000, 10_000_000_000];
/// The bounds for the device-side times that records give.
pub const EXECUTION_NS: &[u64] =
    &[10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];
pub const COPY_BYTES: &[u64] = &[1 << 10, 64 << 10, 4 << 20, 256 << 20];
/// The bounds for training steps, from 10 ms to a minute.
pub const STEP_NS: &[u64] = &[
    10_000_000,
    25_000_000,
    50_000_000,
    100_000_000,
    250_000_000,
    500_000_000,
    1_000_000_000,
    2_500_000_000,
    5_000_000_000,
    10_000_000_000,
    25_000_000_000,
    60_000_000_000,
];

/// Returns the index of the bucket that the value falls in.
#[inline(always)]
pub fn bucket(bounds: &[u64], value: u64) -> usize {
    bounds.iter().take_while(|bound| value > **bound).count()
}

/// Counts values in buckets with fixed bounds, and keeps their sum.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Histogram {
    /// The inclusive upper bound of each bucket but the last, in ascending order.
    pub bounds: Cow<'static, [u64]>,
    /// The counts are not cumulative. The last one is of the values above every bound.
    pub buckets: Vec<u64>,
    pub sum: u128,
}

impl Histogram {
    pub fn new(bounds: &'static [u64]) -> Self {
        Self { bounds: bounds.into(), buckets: vec![0; bounds.len() + 1], sum: 0 }
    }

    /// Adds `count` values of which only the sum is known. They all go in the bucket of their mean.
    #[inline]
    pub fn record(&mut self, count: u64, sum: u64) {
        let mean = if count > 1 { sum / count } else { sum };
        self.buckets[bucket(&self.bounds, mean)] += count;
        self.sum += u128::from(sum);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}
