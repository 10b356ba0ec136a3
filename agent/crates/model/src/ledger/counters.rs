//! The counters that a process and a workload both have.

use std::borrow::Cow;

use agent_common::event::{Call, direction};
use serde::{Deserialize, Serialize};

use crate::cuda::{DRIVER, MemoryKind};
use crate::probes::ProbeCosts;
use crate::steps::StepCounters;

/// The totals of the driver calls of one process, or of one workload, on one GPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    /// Whether any driver call was seen. If none was, the process may be using a libcuda that is
    /// not traced, so its counts of 0 mean nothing.
    pub has_driver_calls: bool,
    pub launches: u64,
    pub graph_launches: u64,
    /// The launches that stream capture added to a CUDA graph, and that did not run.
    pub captured_launches: u64,
    /// How often a CUDA graph was instantiated.
    pub instantiations: u64,
    /// The copies, indexed by [`direction`].
    pub copies: [CopyCounters; direction::COUNT],
    pub memsets: u64,
    /// The allocations, indexed by [`MemoryKind`].
    pub allocations: [CallCounters; MemoryKind::ALL.len()],
    pub frees: u64,
    pub waits: CallCounters,
    pub ioctls: CallCounters,
    pub errors: Vec<ErrorCount>,
    pub hits: ProbeHits,
    /// The time in which the counts of a process's hot calls are estimates.
    #[serde(default)]
    pub sampled_ns: u64,
    /// Only a process has these, and in only one of its series.
    #[serde(default)]
    pub steps: StepCounters,
}

/// The totals of the copies in one direction.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CopyCounters {
    pub calls: u64,
    pub bytes: u128,
    /// The bytes of the copies that were seen to succeed and that return only when the data has
    /// moved. Only those show a bandwidth.
    pub timed_bytes: u128,
    /// The time in the copies that `timed_bytes` counts.
    pub timed_ns: u64,
}

/// The totals of the calls of one kind.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CallCounters {
    pub calls: u64,
    pub failures: u64,
    pub duration_ns: u64,
}

/// How often one driver call has failed with one error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorCount {
    /// The call's name, without its version.
    pub api: Cow<'static, str>,
    /// The `CUresult`, or `None` in the row that counts all codes beyond the limit on distinct
    /// errors.
    pub code: Option<i32>,
    pub count: u64,
}

/// How often the probes ran, in calls of any kind, and what that cost.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProbeHits {
    pub calls: u64,
    /// How many of the calls also hit a return probe.
    pub results_seen: u64,
    /// An estimate of the time that the probes took from the calling threads.
    pub overhead_ns: u64,
}

impl ProbeHits {
    /// Returns the hits of `calls` calls whose events have these [`Call`] flags.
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
