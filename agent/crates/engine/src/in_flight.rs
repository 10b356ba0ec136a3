//! The calls that had not returned at this turn's scan of the probes' maps.

use agent_common::event::Call;
use rustc_hash::{FxBuildHasher, FxHashMap};
use warpwatch_model::probes::CallInFlight;
use warpwatch_model::process::ProcessId;

/// The key is the process and the thread.
pub struct CallsInFlight(FxHashMap<(ProcessId, u32), CallInFlight>);

pub static NO_CALLS: CallsInFlight = CallsInFlight(FxHashMap::with_hasher(FxBuildHasher));

fn key(call: &Call) -> (ProcessId, u32) {
    (call.origin.into(), call.origin.tid)
}

impl CallsInFlight {
    /// A thread is in one call at most, so one that the scan lists twice counts once.
    pub fn new(calls: impl Iterator<Item = CallInFlight>) -> Self {
        Self(calls.map(|scanned| (key(&scanned.call), scanned)).collect())
    }

    /// Drops a call that has returned since the scan, which its event now accounts for.
    pub fn note_return(&mut self, call: &Call) {
        let is_same = |scanned: &Call| scanned.time_ns == call.time_ns && scanned.api == call.api;
        if self.0.get(&key(call)).is_some_and(|scanned| is_same(&scanned.call)) {
            self.0.remove(&key(call));
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Call> {
        self.0.values().map(|scanned| &scanned.call)
    }

    pub fn with_registers(&self) -> impl Iterator<Item = &CallInFlight> {
        self.0.values()
    }
}
