//! Finds a process's training steps in its ranges, and what each step waited for data.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use warpwatch_model::capture::{Capture, RangeSpan};
use warpwatch_model::step_grouping::StepGrouping;
use warpwatch_model::steps::RangeKind;
use warpwatch_model::units::{self, percent, seconds};

use super::time_use::STALL_NS;

/// More steps than this before the first fetch are whole ones.
const MAX_OPTIMIZERS: usize = 8;

/// The figures of whole steps. A step lasts from the end of one optimizer step to the end of the
/// next, on the host.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StepSummary {
    pub count: u64,
    pub mean_seconds: f64,
    pub median_seconds: f64,
    pub longest_seconds: f64,
    /// These two say how much the steps vary.
    pub standard_deviation_seconds: f64,
    pub interquartile_range_seconds: f64,
    /// The mean time of a step in a data loader's fetches, or `None` if no fetch was seen.
    pub data_wait_seconds: Option<f64>,
    pub data_wait_ratio: Option<f64>,
}

impl StepSummary {
    /// Returns `None` if there is no whole step.
    pub(super) fn of<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Option<Self> {
        let steps = Vec::from_iter(steps);
        let mut lengths: Vec<_> = steps.iter().map(|step| step.seconds()).collect();
        lengths.sort_by(f64::total_cmp);
        let longest_seconds = *lengths.last()?;
        let quantile = |share: f64| {
            let at = share * (lengths.len() - 1) as f64;
            let [below, above] = [at.floor(), at.ceil()].map(|index| lengths[index as usize]);
            below + (above - below) * at.fract()
        };
        let count = lengths.len() as f64;
        let mean_seconds = lengths.iter().sum::<f64>() / count;
        let squares: f64 = lengths.iter().map(|length| (length - mean_seconds).powi(2)).sum();

        // A rank without a loader is left out of these, since its wait is not known.
        let with_loader = || steps.iter().filter(|step| step.data_wait_ns.is_some());
        let waited = with_loader().filter_map(|step| step.data_wait_ns).map(seconds);
        let waited = waited.reduce(|sum, wait| sum + wait);
        Some(Self {
            count: lengths.len() as u64,
            mean_seconds,
            median_seconds: quantile(0.5),
            longest_seconds,
            standard_deviation_seconds: (squares / (count - 1.0).max(1.0)).sqrt(),
            interquartile_range_seconds: quantile(0.75) - quantile(0.25),
            data_wait_seconds: waited.map(|waited| waited / with_loader().count() as f64),
            data_wait_ratio: waited
                .map(|waited| waited / with_loader().map(|step| step.seconds()).sum::<f64>()),
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub time_ns: Range<u64>,
    pub data_wait_ns: Option<u64>,
}

impl Step {
    fn seconds(&self) -> f64 {
        seconds(self.time_ns.end - self.time_ns.start)
    }
}

/// What one process's ranges show.
#[derive(Debug, Default)]
pub(super) struct ProcessSteps {
    /// Each step begins where the one before ends.
    pub steps: Vec<Step>,
    /// The times in a data loader's fetches, in order and without overlaps.
    pub fetches_ns: Vec<Range<u64>>,
    /// How far into the profile a fetch lasted that was under way at its start, and then returned.
    pub opening_fetch_ns: Option<u64>,
    /// The age of a fetch that had not returned at the profile's end.
    pub unfinished_fetch_ns: Option<u64>,
}

impl ProcessSteps {
    /// `ranges` are one process's, in order of their starts, and each before those inside it.
    pub fn of(capture: &Capture, ranges: &[&RangeSpan]) -> Self {
        let of_kind = |kind| {
            ranges
                .iter()
                .copied()
                .filter(move |range| RangeKind::of(capture.name(range.name).as_bytes()) == kind)
        };
        let optimizers = outermost(of_kind(RangeKind::OptimizerStep));
        // A thread that fetches ahead in the background holds no step up.
        let stepping: HashSet<_> = optimizers.iter().map(|range| range.tid).collect();
        let fetches = outermost(
            of_kind(RangeKind::Fetch)
                .filter(|range| stepping.is_empty() || stepping.contains(&range.tid)),
        );
        let fetches_ns: Vec<_> = fetches.iter().map(|one| one.start_ns..one.end_ns()).collect();
        let step = |ends_ns: &[u64]| {
            let time_ns = ends_ns[0]..ends_ns[1];
            let waited = starting_in(&fetches_ns, &time_ns).iter();
            let waited = waited.map(|fetch| fetch.end.min(time_ns.end) - fetch.start).sum();
            Step { time_ns, data_wait_ns: (!fetches.is_empty()).then_some(waited) }
        };
        let zeroings = outermost(of_kind(RangeKind::ZeroGrad));
        let mut ends_ns = step_ends_ns(capture, [&fetches[..], &zeroings, &optimizers].concat());
        ends_ns.dedup();
        Self {
            steps: ends_ns.windows(2).map(step).collect(),
            opening_fetch_ns: fetches
                .first()
                .filter(|fetch| fetch.start_ns <= capture.info.start_ns && !fetch.is_unfinished)
                .map(|fetch| fetch.end_ns().saturating_sub(capture.info.start_ns)),
            unfinished_fetch_ns: fetches
                .last()
                .filter(|fetch| fetch.is_unfinished)
                .map(|fetch| fetch.duration_ns),
            fetches_ns,
        }
    }

    /// The time from the start of the first whole step to the end of the last.
    pub fn period_ns(&self) -> Option<Range<u64>> {
        Some(self.steps.first()?.time_ns.start..self.steps.last()?.time_ns.end)
    }

    /// The share of the steps' time that goes to waiting for data, without the step that waited
    /// longest. One long fetch, as when an epoch begins, does not make a job starved.
    pub fn lasting_wait_ratio(&self) -> Option<f64> {
        let mut steps = Vec::from_iter(&self.steps);
        steps.sort_by_key(|step| step.data_wait_ns);
        steps.pop();
        StepSummary::of(steps)?.data_wait_ratio
    }

    pub fn wait_ratio(&self) -> Option<f64> {
        StepSummary::of(&self.steps)?.data_wait_ratio
    }

    /// Words the wait as `it waits for its data loader for 62% of each step`.
    pub fn wait_sentence(&self) -> Option<String> {
        let ratio = self.wait_ratio()?;
        Some(format!("it waits for its data loader for {} of each step", percent(ratio)))
    }

    pub fn evidence(&self) -> impl Iterator<Item = String> + use<> {
        let steps = StepSummary::of(&self.steps).map(|summary| {
            let (count, mean) = (summary.count, units::time(summary.mean_seconds));
            let took = match count {
                1 => format!("its one whole step took {mean}"),
                _ => format!("its {count} whole steps took {mean} on average"),
            };
            match summary.data_wait_seconds {
                Some(wait) => format!("{took}, with {} in its data loader", units::time(wait)),
                None => format!("{took}, and no fetch of a DataLoader was seen"),
            }
        });
        let stall = |ns: Option<u64>| ns.filter(|ns| *ns >= STALL_NS).map(units::format_ns);
        let opening = stall(self.opening_fetch_ns)
            .map(|time| format!("it was in a data loader's fetch for the profile's first {time}"));
        let closing = stall(self.unfinished_fetch_ns)
            .map(|age| format!("at the end it had been in a data loader's fetch for {age}"));
        steps.into_iter().chain(opening).chain(closing)
    }
}

/// One optimizer or loader may wrap another.
fn outermost<'a>(ranges: impl Iterator<Item = &'a RangeSpan>) -> Vec<&'a RangeSpan> {
    let mut ranges = Vec::from_iter(ranges);
    ranges.dedup_by(|next, kept| next.start_ns < kept.end_ns());
    ranges
}

fn starting_in<'a>(sorted_ns: &'a [Range<u64>], time_ns: &Range<u64>) -> &'a [Range<u64>] {
    let before = |limit| sorted_ns.partition_point(|range| range.start < limit);
    &sorted_ns[before(time_ns.start)..before(time_ns.end)]
}

/// `ranges` are the outermost of their kinds. Several optimizers in one step count as one step.
fn step_ends_ns(capture: &Capture, mut ranges: Vec<&RangeSpan>) -> Vec<u64> {
    ranges.retain(|range| !range.is_unfinished);
    ranges.sort_by_key(|range| range.end_ns());
    let mut grouping = StepGrouping::default();
    let mut ends = Vec::new();
    let mut has_fetched = false;
    for range in ranges {
        let name = capture.name(range.name).as_bytes();
        let time = Duration::from_nanos(range.start_ns)..Duration::from_nanos(range.end_ns());
        match RangeKind::of(name) {
            RangeKind::OptimizerStep => ends.extend(grouping.note_call(name, &time)),
            RangeKind::ZeroGrad => grouping.note_zero_grad(&time),
            RangeKind::Fetch => {
                // The profile may have begun within a step, whose second optimizer then passed for a first.
                if !std::mem::replace(&mut has_fetched, true) && ends.len() <= MAX_OPTIMIZERS {
                    ends.clear();
                }
                grouping.note_fetch();
            }
            RangeKind::Other => {}
        }
    }
    ends.iter().map(|end| end.as_nanos() as u64).collect()
}

/// The whole steps of all processes, by which totals are turned into figures for each step.
pub(super) struct StepPeriods {
    pub by_pid: HashMap<u32, Range<u64>>,
    pub count: u64,
}

impl StepPeriods {
    pub fn contains(&self, pid: u32, time_ns: u64) -> bool {
        self.by_pid.get(&pid).is_some_and(|period| period.contains(&time_ns))
    }
}
