//! Finds a process whose GPU memory keeps growing, and says when its GPU will be full.

use std::time::Duration;

use warpwatch_model::device::Figure;
use warpwatch_model::finding::{Finding, FindingKind, Severity};
use warpwatch_model::units;

use super::history::{ProcessHistory, ProcessSample, SampleSeries};
use super::process_view::{DiagnosisClock, ProcessView};

/// The least growth in each third of the last minute, and in each third of the last hour.
const FAST_GROWTH_BYTES: u64 = 16 << 20;
const SLOW_GROWTH_BYTES: u64 = 128 << 20;
/// One minute of growth is evidence only if it would fill the GPU this soon.
const SOON: Duration = Duration::from_secs(3600);
/// A cache that warms up grows less in each period, and a leak grows about as much.
const MAX_SLOWDOWN: u64 = 2;
/// Loading a model launches at most a few kernels for each tensor, to convert it.
const LAUNCHES_PER_LOADED_TENSOR: u64 = 10;

pub fn finding(
    process: &ProcessView,
    history: &ProcessHistory,
    clock: DiagnosisClock,
) -> Option<Finding> {
    let latest = history.latest.memory_bytes?;
    let fast = Growth::of(&history.last_minute, FAST_GROWTH_BYTES, latest);
    let fills_soon = |growth: &Growth| {
        growth.is_steady
            && free_bytes(process).is_none_or(|free| free / growth.rate() <= SOON.as_secs_f64())
    };
    let growth = (fast.filter(fills_soon))
        .or_else(|| Growth::of(&history.last_hour, SLOW_GROWTH_BYTES, latest))?;

    let rate = units::bytes(growth.rate() * 60.0);
    let (outlook, free) = match free_bytes(process) {
        Some(free) => (
            format!(", and its GPU is full in about {}", units::age(free / growth.rate())),
            format!("{} are still free", units::bytes(free)),
        ),
        None => (String::new(), "the time left is not known, since free memory is not".to_owned()),
    };
    let predicate = format!("grows by {rate} a minute{outlook}");
    let since = clock.to_unix(growth.began);
    Some(
        process
            .finding(FindingKind::MemoryGrowing, Severity::Warning, since, &predicate)
            .because(format!(
                "its GPU memory grew steadily by {} in {}, and is now {}",
                units::bytes(growth.bytes as f64),
                units::age(growth.took.as_secs_f64()),
                units::bytes(latest as f64)
            ))
            .because(free)
            .advise("Look for tensors that are kept across steps, or a cache with no bound."),
    )
}

struct Growth {
    began: Duration,
    took: Duration,
    bytes: u64,
    is_steady: bool,
}

impl Growth {
    fn of(series: &SampleSeries, least_bytes: u64, latest_bytes: u64) -> Option<Self> {
        let grown = |(start, end): (ProcessSample, ProcessSample)| {
            let bytes = end.memory_bytes?.checked_sub(start.memory_bytes?)?;
            Some(bytes).filter(|bytes| *bytes >= least_bytes && !is_loading(start, end, *bytes))
        };
        let [first, middle, last] = series.periods()?.map(grown);
        let (start, end) = series.ends()?;
        let has_been_freed = latest_bytes.saturating_add(least_bytes) < end.memory_bytes?;
        let growth = Self {
            began: start.at,
            took: end.at - start.at,
            bytes: first? + middle? + last?,
            is_steady: last? >= first? / MAX_SLOWDOWN,
        };
        (!has_been_freed).then_some(growth)
    }

    /// The rate is in bytes a second.
    fn rate(&self) -> f64 {
        self.bytes as f64 / self.took.as_secs_f64()
    }
}

/// While a model loads, the new memory is filled by copies and hardly computed on.
fn is_loading(start: ProcessSample, end: ProcessSample, grown_bytes: u64) -> bool {
    let (start, end) = (start.totals, end.totals);
    let allocations = (end.allocations - start.allocations).max(1);
    end.uploaded_bytes - start.uploaded_bytes >= grown_bytes / 8
        && end.launches - start.launches < allocations * LAUNCHES_PER_LOADED_TENSOR
}

/// The free memory of all the GPUs or MIG devices that the process is on.
fn free_bytes(process: &ProcessView) -> Option<f64> {
    let on_each = process.listings.iter().map(|listing| {
        let instance = listing.entry.instance.and_then(|index| listing.gpu.instances.get(index));
        instance.map_or(&listing.gpu.figures, |mig| &mig.figures).get(Figure::MemoryFree)
    });
    on_each.sum::<Option<f64>>().filter(|_| !process.listings.is_empty())
}
