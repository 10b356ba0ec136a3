//! Remembers which processes may have made NCCL calls unseen, until they make their first traced call.

use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::probes::ProbeChange;
use warpwatch_model::process::{ProcessId, ProcfsId};

use super::completeness::Completeness;

const MAX_USERS: usize = 8192;

#[derive(Default)]
pub struct LateNcclUsers {
    users: FxHashMap<ProcfsId, Completeness>,
    /// Any process that started in this tick or before may have missed calls.
    last_doubtful_start: Option<u64>,
}

impl LateNcclUsers {
    pub fn add(&mut self, user: ProcfsId, change: ProbeChange) {
        if self.users.len() >= MAX_USERS {
            let newest = self.users.drain().map(|(id, _)| id.start_ticks).max();
            self.last_doubtful_start = self.last_doubtful_start.max(newest);
        }
        self.users.entry(user).or_default().note_probe_change(change);
    }

    /// Calls were lost of some process that had started by this time since boot.
    pub fn doubt_all_until(&mut self, time: Duration) {
        let ticks = ProcfsId::new(0, time).start_ticks;
        self.last_doubtful_start = self.last_doubtful_start.max(Some(ticks));
    }

    /// What is known against a process that is new to the engine.
    pub fn take(&mut self, id: ProcessId) -> Completeness {
        let id = id.procfs_id();
        let mut completeness = self.users.remove(&id).unwrap_or_default();
        if Some(id.start_ticks) <= self.last_doubtful_start {
            completeness.note_gap();
        }
        completeness
    }
}
