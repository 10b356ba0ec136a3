//! The counters that a process and a workload both have.

use std::borrow::Cow;

use agent_common::event::{Call, direction};
use serde::{Deserialize, Serialize};

use crate::cuda::{DRIVER, MemoryKind};
use crate::probes::ProbeCosts;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    /// Without this, the process may be using a libcuda that is not traced.
    pub has_driver_calls: bool,
    pub launches: u64,
    pub graph_launches: u64,
    pub captured_launches: u64,
    pub instantiations: u64,
    /// Indexed by [`direction`].
    pub copies: [CopyCounters; direction::COUNT],
    pub memsets: u64,
    /// Indexed by [`MemoryKind`].
    pub allocations: [CallCounters; MemoryKind::ALL.len()],
    pub frees: u64,
    pub waits: CallCounters,
    pub ioctls: CallCounters,
    pub errors: Vec<ErrorCount>,
    pub hits: ProbeHits,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CopyCounters {
    pub calls: u64,
    pub bytes: u128,
    /// Of those that were seen to succeed, and that return only when the data has moved.
    pub timed_bytes: u128,
    pub timed_ns: u64,
}

/// Calls of one kind.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CallCounters {
    pub calls: u64,
    pub failures: u64,
    pub duration_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorCount {
    /// The call's name, without its version.
    pub api: Cow<'static, str>,
    /// `None` for the codes that had no room.
    pub code: Option<i32>,
    pub count: u64,
}

/// The probes' hits in calls of any kind.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProbeHits {
    pub calls: u64,
    pub results_seen: u64,
    /// An estimate.
    pub overhead_ns: u64,
}

impl ProbeHits {
    #[inline]
    pub fn of(flags: u8, calls: u64, costs: &ProbeCosts) -> Self {
        let results_seen = if flags & Call::RETURNED != 0 { calls } else { 0 };
        let entry = if flags & Call::STEPPED != 0 { costs.stepped_entry } else { costs.entry };
        let [entry, at_return] =
            [entry, costs.at_return.unwrap_or_default()].map(|cost| cost.as_nanos() as u64);
        Self { calls, results_seen, overhead_ns: calls * entry + results_seen * at_return }
    }

    #[inline]
    pub fn add(&mut self, more: Self) {
        self.calls += more.calls;
        self.results_seen += more.results_seen;
        self.overhead_ns += more.overhead_ns;
    }
}

impl ErrorCount {
    pub fn error_name(&self) -> String {
        self.code.map_or_else(|| "other".to_owned(), |code| DRIVER.error_name(code))
    }
}
