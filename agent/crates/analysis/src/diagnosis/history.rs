//! Keeps a few earlier samples of each process, for the rules that judge a trend.

use std::collections::VecDeque;
use std::time::Duration;

use warpwatch_model::host_report::{Pace, StepPace};
use warpwatch_model::snapshot::WorkTotals;

use super::gpu_load::GpuLoad;
use super::process_view::ProcessView;
use super::step_trend::{StepReading, StepTrend};

/// A trend has to hold in each of this many successive periods.
pub const PERIODS: usize = 3;

#[derive(Clone, Copy)]
pub struct ProcessSample {
    pub at: Duration,
    pub totals: WorkTotals,
    /// The process's live allocations, or else the driver's figure.
    pub memory_bytes: Option<u64>,
    /// Whether that is the allocations. The two figures differ, so a trend may not mix them.
    pub counts_allocations: bool,
}

/// The latest samples at one spacing. The oldest comes first.
pub struct SampleSeries {
    period: Duration,
    samples: VecDeque<ProcessSample>,
}

impl SampleSeries {
    fn new(period_seconds: u64) -> Self {
        Self { period: Duration::from_secs(period_seconds), samples: VecDeque::new() }
    }

    fn add_if_due(&mut self, sample: ProcessSample) {
        if self.samples.back().is_none_or(|last| sample.at >= last.at + self.period) {
            if self.samples.len() > PERIODS {
                self.samples.pop_front();
            }
            self.samples.push_back(sample);
        }
    }

    /// The samples at the start and the end of each period, once there are enough of them.
    pub fn periods(&self) -> Option<[(ProcessSample, ProcessSample); PERIODS]> {
        (self.samples.len() > PERIODS)
            .then(|| std::array::from_fn(|index| (self.samples[index], self.samples[index + 1])))
    }

    /// The first and the last sample of those periods.
    pub fn ends(&self) -> Option<(ProcessSample, ProcessSample)> {
        self.periods().map(|[(first, _), .., (_, last)]| (first, last))
    }
}

pub struct ProcessHistory {
    pub last_minute: SampleSeries,
    pub last_quarter: SampleSeries,
    pub last_hour: SampleSeries,
    pub latest: ProcessSample,
    /// When its GPU was last seen to have its work, or not known to be free of it.
    pub last_maybe_busy: Duration,
    /// This is boxed, since most processes make no steps.
    pub steps: Option<Box<StepTrend>>,
}

impl ProcessHistory {
    pub fn new(process: &ProcessView, now: Duration) -> Self {
        Self {
            last_minute: SampleSeries::new(20),
            last_quarter: SampleSeries::new(5 * 60),
            last_hour: SampleSeries::new(20 * 60),
            latest: sample(process, now),
            last_maybe_busy: Duration::ZERO,
            steps: None,
        }
    }

    /// This is `None` unless the process has been seen for a minute, and has launched in it.
    pub fn pace(&self) -> Option<Pace> {
        let (start, end) = self.last_minute.ends()?;
        let seconds = (end.at - start.at).as_secs_f64();
        let launches = end.totals.launches - start.totals.launches;
        (launches > 0).then(|| Pace {
            launches_per_second: launches as f64 / seconds,
            wait_ratio: (end.totals.waited - start.totals.waited).as_secs_f64() / seconds,
        })
    }

    /// The growth over the last minute, in bytes a second. This is `None` for the first 20 s.
    pub fn memory_growth(&self) -> Option<f64> {
        let samples = &self.last_minute.samples;
        let end = samples.back()?;
        let start = samples.iter().find(|start| {
            start.memory_bytes.is_some() && start.counts_allocations == end.counts_allocations
        })?;
        let bytes = end.memory_bytes? as f64 - start.memory_bytes? as f64;
        (start.at < end.at).then(|| bytes / (end.at - start.at).as_secs_f64())
    }

    pub fn step_pace(&self) -> Option<StepPace> {
        self.steps.as_ref()?.pace()
    }

    pub fn update(&mut self, process: &ProcessView, now: Duration) {
        let sample = sample(process, now);
        // The totals start again after an exec or a pause.
        let [before, after] = [self.latest, sample].map(|ProcessSample { totals, .. }| {
            let waited = totals.waited.as_nanos() as u64;
            [
                totals.launches,
                totals.allocations,
                totals.uploaded_bytes,
                totals.compilations,
                waited,
            ]
        });
        if before.iter().zip(after).any(|(before, after)| after < *before) {
            *self = Self::new(process, now);
        }
        self.latest = sample;
        for series in [&mut self.last_minute, &mut self.last_quarter, &mut self.last_hour] {
            series.add_if_due(sample);
        }
        self.steps = process.seen.work.steps.map(|totals| {
            let reading = StepReading { at: now, totals, launches: sample.totals.launches };
            let mut trend = self.steps.take().unwrap_or_else(|| Box::new(StepTrend::new(reading)));
            trend.update(reading);
            trend
        });
        let has_some_use =
            process.listings.iter().any(|listing| listing.entry.utilization > Some(0.01));
        let is_unknown = process.listings.iter().any(|listing| listing.entry.uses_graphics)
            || (!process.seen.is_traced
                && !matches!(GpuLoad::of(process, Duration::ZERO), GpuLoad::Idle));
        if has_some_use || is_unknown {
            self.last_maybe_busy = now;
        }
    }
}

fn sample(process: &ProcessView, at: Duration) -> ProcessSample {
    let memory_bytes = process.seen.allocated_bytes.or_else(|| process.memory_used_bytes());
    let counts_allocations = process.seen.allocated_bytes.is_some();
    ProcessSample { at, totals: process.seen.work.totals, memory_bytes, counts_allocations }
}
