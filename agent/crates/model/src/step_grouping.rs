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

/// A call of `Optimizer.step`.
#[derive(Clone, Copy)]
struct OptimizerCall {
    class: u64,
    ended: Duration,
    /// How many times `zero_grad` was called since the call before.
    zeroed: u32,
}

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
    /// A call of a further class after a further fetch. The next call shows which step it is in.
    undecided: Option<OptimizerCall>,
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
        let zeroed = std::mem::take(&mut self.zeroed_since);
        let call = OptimizerCall { class: FxBuildHasher.hash_one(name), ended: range.end, zeroed };
        let has_fetched = std::mem::take(&mut self.has_fetched);
        let pause = std::mem::take(&mut self.longest_pause);

        let mut ends = Vec::new();
        match self.undecided.take() {
            // The classes take turns, each with a batch of its own.
            Some(last) if has_fetched && last.class != call.class => self.join_step(last),
            Some(last) => {
                self.begin_step(last);
                ends.push(last.ended);
            }
            None => {}
        }
        if has_fetched && self.has_own_batch && self.doubtful.is_empty() && self.is_new_class(call)
        {
            self.undecided = Some(call);
        } else {
            ends.extend(self.judge(call, has_fetched, pause));
        }
        ends
    }

    fn is_new_class(&self, call: OptimizerCall) -> bool {
        !self.classes.contains(&call.class) && self.classes.len() < MAX_CLASSES
    }

    fn join_step(&mut self, call: OptimizerCall) {
        self.calls = self.calls.saturating_add(1);
        if self.is_new_class(call) {
            self.classes.push(call.class);
        }
    }

    fn begin_step(&mut self, call: OptimizerCall) {
        self.classes.clear();
        self.classes.push(call.class);
        (self.calls_in_last_step, self.calls, self.zeroed_before) = (self.calls, 1, call.zeroed);
    }

    fn judge(&mut self, call: OptimizerCall, has_fetched: bool, pause: Duration) -> Vec<Duration> {
        let is_first = has_fetched || self.classes.is_empty();
        let was_zeroed_together = call.zeroed == 0 && self.calls < self.zeroed_before;
        let expects_more = self.calls < self.calls_in_last_step;
        let follows_at_once = pause < if expects_more { LONGEST_JITTER } else { SHORTEST_PASS };
        if !is_first && (self.is_new_class(call) || was_zeroed_together || follows_at_once) {
            self.join_step(call);
            return Vec::new();
        }
        self.begin_step(call);
        if is_first {
            self.has_own_batch = has_fetched;
            self.doubtful.clear();
        }
        self.doubtful.push(call.ended);
        if !is_first && self.has_own_batch && self.doubtful.len() < MAX_UPDATES_PER_BATCH {
            return Vec::new();
        }
        self.has_own_batch &= is_first;
        std::mem::take(&mut self.doubtful)
    }
}
