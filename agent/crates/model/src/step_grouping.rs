//! Decides which calls of `Optimizer.step` begin a new training step, and which belong to the last
//! one. A range names its optimizer's class and not the object, so the evidence is what lies between.
//! The engine and the analysis of profiles both use this, so that they count the same steps.

use std::hash::BuildHasher as _;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

/// Python takes some 20 µs from one optimizer to the next, and a scalar's backward pass 50 µs or more.
const SHORTEST_PASS: Duration = Duration::from_micros(40);
/// A pause may be this long where the last step had a further optimizer too.
const LONGEST_JITTER: Duration = Duration::from_micros(100);
/// A loop that makes more updates than this after one fetch does not get its batches from that loader.
const MAX_UPDATES_PER_BATCH: usize = 8;
const MAX_CLASSES: usize = 8;

#[derive(Default)]
pub struct StepGrouping {
    /// The hashed names of the optimizers in the current step. This is empty before the first step.
    classes: Vec<u64>,
    calls: u32,
    calls_in_last_step: u32,
    /// How many times `zero_grad` was called just before the current step, and since its last call.
    zeroed_before: u32,
    zeroed_since: u32,
    has_fetched: bool,
    /// Whether the current step followed a fetch.
    has_own_batch: bool,
    /// The ends of the calls that are taken for part of the current step only because of its batch.
    doubtful: Vec<Duration>,
    last_range_ended: Duration,
    /// The longest time between two of the optimizers' ranges since the last call.
    longest_pause: Duration,
}

impl StepGrouping {
    pub fn note_fetch(&mut self) {
        self.has_fetched = true;
    }

    pub fn note_zero_grad(&mut self, range: &Range<Duration>) {
        self.note_pause_before(range);
        self.zeroed_since = self.zeroed_since.saturating_add(1);
    }

    fn note_pause_before(&mut self, range: &Range<Duration>) {
        let pause = range.start.saturating_sub(self.last_range_ended);
        self.longest_pause = self.longest_pause.max(pause);
        self.last_range_ended = range.end;
    }

    /// Takes an optimizer's step, and returns the ends of the training steps that are now certain.
    pub fn note_call(&mut self, name: &[u8], range: &Range<Duration>) -> Vec<Duration> {
        self.note_pause_before(range);
        let class = FxBuildHasher.hash_one(name);
        let has_fetched = std::mem::take(&mut self.has_fetched);
        let zeroed = std::mem::take(&mut self.zeroed_since);
        let pause = std::mem::take(&mut self.longest_pause);

        let is_first = has_fetched || self.classes.is_empty();
        let is_other_class = !self.classes.contains(&class) && self.classes.len() < MAX_CLASSES;
        let was_zeroed_together = zeroed == 0 && self.calls < self.zeroed_before;
        let expects_more = self.calls < self.calls_in_last_step;
        let follows_at_once = pause < if expects_more { LONGEST_JITTER } else { SHORTEST_PASS };
        if !is_first && (is_other_class || was_zeroed_together || follows_at_once) {
            self.calls = self.calls.saturating_add(1);
            if is_other_class {
                self.classes.push(class);
            }
            return Vec::new();
        }
        self.classes.clear();
        self.classes.push(class);
        (self.calls_in_last_step, self.calls, self.zeroed_before) = (self.calls, 1, zeroed);
        if is_first {
            self.has_own_batch = has_fetched;
            self.doubtful.clear();
        }
        self.doubtful.push(range.end);
        if !is_first && self.has_own_batch && self.doubtful.len() < MAX_UPDATES_PER_BATCH {
            return Vec::new();
        }
        self.has_own_batch &= is_first;
        std::mem::take(&mut self.doubtful)
    }
}
