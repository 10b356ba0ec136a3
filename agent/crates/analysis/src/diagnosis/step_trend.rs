//! Follows one process's step time, and tells when it has risen for good.
//!
//! A checkpoint, an evaluation or an epoch's end makes one step long. So steps are added up into
//! samples of a few seconds, only the median of each few samples is kept, and several such
//! medians in a row have to be slow.

use std::collections::VecDeque;
use std::time::Duration;

use warpwatch_model::host_report::StepPace;
use warpwatch_model::steps::StepTotals;

/// A sample has whole steps that took at least this long together. It is a little under the
/// diagnosis's interval, so that short steps give a sample each time.
const SAMPLE_TIME: Duration = Duration::from_secs(4);
const SAMPLES_PER_BLOCK: usize = 3;
/// This many blocks in a row have to be slow.
const SLOW_BLOCKS: usize = 6;
/// They are compared with the fastest stretch of this many. A short one could be fast by luck.
const BLOCKS_PER_STRETCH: usize = 32;
const SAMPLES_IN_PACE: usize = 9;
/// Steps have to take longer by this share, plus this many times their jitter.
const MIN_SLOWDOWN: f64 = 0.2;
const JITTER_FACTOR: f64 = 3.0;
const JITTER_BLOCKS: usize = 64;
/// After this long the slower steps are the job's normal ones.
const ACCEPTED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// The figures of a typical step in a sample, a block or a stretch.
#[derive(Clone, Copy, Debug)]
pub struct TypicalStep {
    /// When the sample, block or stretch began.
    pub since: Duration,
    pub seconds: f64,
    /// This is `None` if no fetch of a data loader has been seen.
    pub data_wait_seconds: Option<f64>,
    pub launches: f64,
}

impl TypicalStep {
    /// Each figure is the median of its own, since a fetch and its step can fall into different samples.
    fn median_of<'a>(steps: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let steps = Vec::from_iter(steps);
        Some(Self {
            since: steps.first()?.since,
            seconds: median(steps.iter().map(|step| step.seconds))?,
            data_wait_seconds: median(steps.iter().filter_map(|step| step.data_wait_seconds)),
            launches: median(steps.iter().map(|step| step.launches))?,
        })
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn push_bounded<T>(queue: &mut VecDeque<T>, value: T, limit: usize) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(value);
}

#[derive(Clone, Copy, Debug)]
pub struct Slowdown {
    /// The fastest stretch that the process has had.
    pub before: TypicalStep,
    /// The latest blocks.
    pub after: TypicalStep,
    pub since: Duration,
}

/// A process's totals at one moment.
#[derive(Clone, Copy)]
pub struct StepReading {
    pub at: Duration,
    pub totals: StepTotals,
    pub launches: u64,
}

impl StepReading {
    fn data_wait(&self) -> Option<Duration> {
        self.totals.sees_fetches.then_some(self.totals.data_wait)
    }

    /// The totals start again after an exec or a pause.
    fn follows(&self, earlier: &Self) -> bool {
        self.totals.steps >= earlier.totals.steps
            && self.totals.timed_steps >= earlier.totals.timed_steps
            && self.totals.step_time >= earlier.totals.step_time
            && self.data_wait() >= earlier.data_wait()
            && self.launches >= earlier.launches
    }

    /// This is `None` until the steps since `start` are enough for a sample.
    fn sample_since(&self, start: &Self) -> Option<TypicalStep> {
        let time = self.totals.step_time - start.totals.step_time;
        let timed_steps = self.totals.timed_steps - start.totals.timed_steps;
        let steps = timed_steps.max(self.totals.steps - start.totals.steps) as f64;
        let waited = self.data_wait().map(|wait| wait - start.data_wait().unwrap_or_default());
        // Launches are counted while steps go unseen, too.
        let unseen = self.totals.unseen_time.saturating_sub(start.totals.unseen_time);
        let unseen_steps = unseen.div_duration_f64(time) * timed_steps as f64;
        (time >= SAMPLE_TIME && timed_steps > 0).then(|| TypicalStep {
            since: start.at,
            seconds: time.as_secs_f64() / timed_steps as f64,
            data_wait_seconds: waited.map(|waited| waited.as_secs_f64() / steps),
            launches: (self.launches - start.launches) as f64 / (steps + unseen_steps),
        })
    }
}

pub struct StepTrend {
    sample_start: StepReading,
    /// In each queue the oldest comes first.
    samples: VecDeque<TypicalStep>,
    samples_in_block: usize,
    blocks: VecDeque<TypicalStep>,
    /// By what share each block differed from the one before. A drift or one jump adds little.
    jitter: VecDeque<f64>,
    fastest: Option<TypicalStep>,
    pub slowdown: Option<Slowdown>,
}

impl StepTrend {
    pub fn new(reading: StepReading) -> Self {
        Self {
            sample_start: reading,
            samples: VecDeque::new(),
            samples_in_block: 0,
            blocks: VecDeque::new(),
            jitter: VecDeque::new(),
            fastest: None,
            slowdown: None,
        }
    }

    pub fn update(&mut self, reading: StepReading) {
        if !reading.follows(&self.sample_start) {
            *self = Self::new(reading);
        }
        let Some(sample) = reading.sample_since(&self.sample_start) else { return };
        self.sample_start = reading;
        push_bounded(&mut self.samples, sample, SAMPLES_IN_PACE);
        self.samples_in_block = (self.samples_in_block + 1) % SAMPLES_PER_BLOCK;
        if self.samples_in_block == 0
            && let Some(block) =
                TypicalStep::median_of(self.samples.range(self.samples.len() - SAMPLES_PER_BLOCK..))
        {
            self.add_block(block, reading.at);
        }
    }

    /// The typical step among the latest ones.
    pub fn pace(&self) -> Option<StepPace> {
        let step = TypicalStep::median_of(&self.samples)?;
        Some(StepPace { step_seconds: step.seconds, data_wait_seconds: step.data_wait_seconds })
    }

    /// The slowdown of the latest steps, which may not have lasted long enough to count by itself.
    pub fn recent_slowdown(&self) -> Option<Slowdown> {
        let (before, after) = (self.fastest?, TypicalStep::median_of(&self.samples)?);
        let is_slow = after.seconds >= before.seconds * (1.0 + MIN_SLOWDOWN);
        is_slow.then_some(Slowdown { before, after, since: after.since })
    }

    fn add_block(&mut self, block: TypicalStep, now: Duration) {
        if let Some(last) = self.blocks.back() {
            let ratio = block.seconds.max(last.seconds) / block.seconds.min(last.seconds);
            push_bounded(&mut self.jitter, ratio - 1.0, JITTER_BLOCKS);
        }
        push_bounded(&mut self.blocks, block, BLOCKS_PER_STRETCH);
        let Some(first_recent) = self.blocks.len().checked_sub(SLOW_BLOCKS) else { return };
        if self.slowdown.is_some_and(|slow| now >= slow.since + ACCEPTED_AFTER) {
            self.fastest = None;
        }
        // The fastest stretch stays the measure, so that a slow drift cannot carry the measure along.
        let candidates = self.fastest.into_iter().chain(TypicalStep::median_of(&self.blocks));
        self.fastest = candidates.min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let mut recent = self.blocks.range(first_recent..);
        let Some((before, after)) = self.fastest.zip(TypicalStep::median_of(recent.clone())) else {
            return;
        };
        let is_slower_by =
            |share: f64, step: &TypicalStep| step.seconds >= before.seconds * (1.0 + share);
        let jitter = median(self.jitter.iter().copied()).unwrap_or_default();
        let threshold = MIN_SLOWDOWN + JITTER_FACTOR * jitter;
        let is_slow = if self.slowdown.is_some() {
            // It ends at half the threshold, so that it does not come and go around that.
            is_slower_by(threshold / 2.0, &after)
        } else {
            recent.all(|block| is_slower_by(threshold, block))
        };
        let since = self.slowdown.map_or(after.since, |slow| slow.since);
        self.slowdown = is_slow.then_some(Slowdown { before, after, since });
    }
}

#[cfg(test)]
mod tests;
