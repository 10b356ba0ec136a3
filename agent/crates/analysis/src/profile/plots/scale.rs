//! Chooses the value at the top of each plot. Every plot starts at zero and ends at a round number,
//! so that a GPU that is 3% busy does not look like a full one.

use std::collections::BTreeMap;

use warpwatch_model::capture::SampleKind;

/// Half of each of these is round too, and an axis has a label at its middle.
const ROUND_NUMBERS: [f64; 6] = [1.0, 2.0, 4.0, 6.0, 8.0, 10.0];
const LOWEST_TOP_CELSIUS: f64 = 100.0;
const LOWEST_TOP_WATTS: f64 = 100.0;

/// The highest value of each kind of sample in one profile.
pub struct Scales(BTreeMap<SampleKind, f64>);

impl Scales {
    pub fn new(peaks: impl Iterator<Item = (SampleKind, f64)>) -> Self {
        let mut highest = BTreeMap::new();
        for (kind, peak) in peaks {
            let known = highest.entry(kind).or_insert(peak);
            *known = peak.max(*known);
        }
        Self(highest)
    }

    pub fn top(&self, kind: SampleKind) -> f64 {
        let peak = |kind| self.0.get(&kind).copied().unwrap_or(0.0);
        match kind {
            SampleKind::Utilization | SampleKind::CpuTime => round_up(peak(kind)),
            SampleKind::Power => round_up(peak(kind).max(LOWEST_TOP_WATTS)),
            SampleKind::Temperature => round_up(peak(kind).max(LOWEST_TOP_CELSIUS)),
            SampleKind::HostMemory => round_up_bytes(peak(kind)),
            // Allocations are a part of the GPUs' memory, so the two plots can be compared.
            SampleKind::DeviceMemory | SampleKind::Allocated => {
                round_up_bytes(peak(SampleKind::DeviceMemory).max(peak(SampleKind::Allocated)))
            }
        }
    }
}

/// The result is at least 1, which is 100% for a ratio.
pub fn round_up(value: f64) -> f64 {
    let value = value.max(1.0);
    let power = 10f64.powf(value.log10().floor());
    ROUND_NUMBERS.iter().map(|number| number * power).find(|top| *top >= value).unwrap_or(value)
}

/// The result is round in the unit that it is shown in, such as GiB.
fn round_up_bytes(bytes: f64) -> f64 {
    let mut unit = 1024.0;
    while round_up(bytes / unit) >= 1000.0 && unit < u64::MAX as f64 {
        unit *= 1024.0;
    }
    round_up(bytes / unit) * unit
}
