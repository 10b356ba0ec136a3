//! The histograms in a profile's analysis: sizes in bytes, and the gaps between submissions.

use serde::Serialize;
use warpwatch_model::units::seconds;

/// Each bucket's inclusive upper bound, with its label.
type Bounds = [(u64, &'static str)];

const SIZE_BOUNDS_BYTES: &Bounds = &[
    (1 << 10, "up to 1 KiB"),
    (64 << 10, "up to 64 KiB"),
    (4 << 20, "up to 4 MiB"),
    (256 << 20, "up to 256 MiB"),
    (u64::MAX, "over 256 MiB"),
];
const GAP_BOUNDS_NS: &Bounds = &[
    (10_000, "up to 10 µs"),
    (100_000, "up to 100 µs"),
    (1_000_000, "up to 1 ms"),
    (10_000_000, "up to 10 ms"),
    (100_000_000, "up to 100 ms"),
    (u64::MAX, "over 100 ms"),
];

/// One bucket of a histogram. Buckets are not cumulative.
#[derive(Debug, Serialize)]
pub struct LabelledBucket {
    #[serde(rename = "class")]
    pub label: &'static str,
    pub count: u64,
    /// The sum of the bucket's values, which is in bytes for sizes and in seconds for gaps.
    pub sum: f64,
}

/// The bucket that a size falls in. Smaller sizes sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SizeClass(usize);

impl SizeClass {
    pub fn of(bytes: u64) -> Self {
        Self(bucket_index(SIZE_BOUNDS_BYTES, bytes))
    }

    pub fn label(self) -> &'static str {
        SIZE_BOUNDS_BYTES[self.0].1
    }
}

/// The distribution of the times from the end of one launch, copy or memset to the next one.
#[derive(Debug, Serialize)]
pub struct SubmissionGaps {
    pub median_seconds: f64,
    pub p99_seconds: f64,
    pub longest_seconds: f64,
    pub lengths: Vec<LabelledBucket>,
}

impl SubmissionGaps {
    /// Returns `None` if there are no gaps.
    pub fn of(mut lengths_ns: Vec<u64>) -> Option<Self> {
        lengths_ns.sort_unstable();
        let last = lengths_ns.len().checked_sub(1)?;
        let percentile = |percent: usize| seconds(lengths_ns[last * percent / 100]);
        Some(Self {
            median_seconds: percentile(50),
            p99_seconds: percentile(99),
            longest_seconds: percentile(100),
            lengths: histogram(GAP_BOUNDS_NS, &lengths_ns, seconds),
        })
    }
}

pub fn size_histogram(sizes: &[u64]) -> Vec<LabelledBucket> {
    histogram(SIZE_BOUNDS_BYTES, sizes, |bytes| bytes as f64)
}

fn bucket_index(bounds: &Bounds, value: u64) -> usize {
    bounds.iter().take_while(|(bound, _)| value > *bound).count()
}

/// Empty buckets are left out.
fn histogram(bounds: &Bounds, values: &[u64], to_sum_unit: fn(u64) -> f64) -> Vec<LabelledBucket> {
    let mut buckets: Vec<_> =
        bounds.iter().map(|(_, label)| LabelledBucket { label, count: 0, sum: 0.0 }).collect();
    for value in values {
        let bucket = &mut buckets[bucket_index(bounds, *value)];
        bucket.count += 1;
        bucket.sum += to_sum_unit(*value);
    }
    buckets.retain(|bucket| bucket.count > 0);
    buckets
}
