//! Plays the probes on PyTorch's ranges.

use agent_common::range::{RangeMark, flag};
use warpwatch_model::steps::StepTotals;

use super::*;

pub const FETCH: &str = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";
pub const ADAM: &str = "Optimizer.step#Adam.step";
pub const ZERO_GRAD: &str = "Optimizer.zero_grad#Adam.zero_grad";

impl Replay {
    /// Lets time pass within a turn.
    pub fn work(&mut self, microseconds: u64) {
        self.now += Duration::from_micros(microseconds);
        self.engine.set_time(self.now, self.now + UNIX_OFFSET);
    }

    pub fn mark(&mut self, origin: Origin, flags: u8, id: u64, name: &str) {
        let time_ns = self.now.as_nanos() as u64;
        let mark = RangeMark { flags, origin, time_ns, id, ..RangeMark::default() };
        self.engine.observe(Event::Range(&mark, name.as_bytes()));
    }

    pub fn range(&mut self, id: ProcessId, name: &str, microseconds: u64) {
        self.mark(origin(id), 0, 1, name);
        self.work(microseconds);
        self.mark(origin(id), flag::END, 1, "");
    }

    /// One turn of a plain training loop.
    pub fn train_step(&mut self, id: ProcessId, fetch_ms: u64, rest_ms: u64) {
        self.range(id, FETCH, fetch_ms * 1000);
        self.range(id, ZERO_GRAD, 0);
        self.work(rest_ms * 1000);
        self.range(id, ADAM, 0);
    }

    pub fn step_totals(&self, id: ProcessId) -> Option<StepTotals> {
        self.engine.tracker.table.get(id)?.activity.progress.history.steps
    }
}
