//! The horizontal axis that all plots share. It divides the profile's time into columns.

use std::collections::BTreeMap;

use warpwatch_model::capture::RecordingInfo;
use warpwatch_model::units;

use crate::profile::series::Point;

pub const COLUMNS: u64 = 120;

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

    /// Returns a point for each column, with the number of these times in it per second.
    pub fn rates(&self, times_ns: impl Iterator<Item = u64>) -> Vec<Point> {
        let mut counts = [0u64; COLUMNS as usize];
        for time_ns in times_ns {
            counts[self.column(time_ns) as usize] += 1;
        }
        let column_ns = self.length_ns as f64 / COLUMNS as f64;
        let point = |(column, count): (usize, &u64)| Point {
            time_ns: self.start_ns + ((column as f64 + 0.5) * column_ns) as u64,
            value: *count as f64 / self.column_seconds(),
        };
        counts.iter().enumerate().map(point).collect()
    }
}
