//! The horizontal axis that all plots share. It divides the profile's time into columns.

use std::collections::BTreeMap;

use warpwatch_model::capture::RecordingInfo;
use warpwatch_model::units;

use crate::profile::series::Point;

pub const COLUMNS: u64 = 120;
/// A job launches in bursts, one for each step. Over a time that holds only a step or two, a steady
/// job's rate would seem to swing.
const MIN_RATE_SECONDS: f64 = 1.0;
/// A short profile still gets ten intervals. This number divides [`COLUMNS`].
const MAX_RATE_COLUMNS: u64 = COLUMNS / 10;

pub struct TimeAxis {
    start_ns: u64,
    length_ns: u64,
}

impl TimeAxis {
    pub fn of(info: &RecordingInfo) -> Self {
        Self { start_ns: info.start_ns, length_ns: (info.end_ns - info.start_ns).max(1) }
    }

    pub fn seconds(&self) -> f64 {
        units::seconds(self.length_ns)
    }

    pub fn column_seconds(&self) -> f64 {
        self.seconds() / COLUMNS as f64
    }

    /// How many columns make one interval of a rate. All intervals are equally long.
    fn rate_columns(&self) -> u64 {
        (1..MAX_RATE_COLUMNS)
            .filter(|columns| COLUMNS.is_multiple_of(*columns))
            .find(|columns| *columns as f64 * self.column_seconds() >= MIN_RATE_SECONDS)
            .unwrap_or(MAX_RATE_COLUMNS)
    }

    pub fn rate_seconds(&self) -> f64 {
        self.rate_columns() as f64 * self.column_seconds()
    }

    fn column(&self, time_ns: u64) -> u64 {
        (u128::from(time_ns.saturating_sub(self.start_ns)) * u128::from(COLUMNS)
            / u128::from(self.length_ns))
        .min(u128::from(COLUMNS) - 1) as u64
    }

    /// Returns the highest value in each column that has a point.
    pub fn peaks(&self, points: &[Point]) -> BTreeMap<u64, f64> {
        let mut peaks = BTreeMap::new();
        for point in points {
            let peak = peaks.entry(self.column(point.time_ns)).or_insert(point.value);
            *peak = point.value.max(*peak);
        }
        peaks
    }

    /// Returns a point for each column, with the number of these times per second in its interval.
    pub fn rates(&self, times_ns: impl Iterator<Item = u64>) -> Vec<Point> {
        let (rate_columns, rate_seconds) = (self.rate_columns(), self.rate_seconds());
        let interval = |column: u64| (column / rate_columns) as usize;
        let mut counts = vec![0u64; interval(COLUMNS)];
        for time_ns in times_ns {
            counts[interval(self.column(time_ns))] += 1;
        }
        let column_ns = self.length_ns as f64 / COLUMNS as f64;
        let point = |column: u64| Point {
            time_ns: self.start_ns + ((column as f64 + 0.5) * column_ns) as u64,
            value: counts[interval(column)] as f64 / rate_seconds,
        };
        (0..COLUMNS).map(point).collect()
    }
}
