//! What a call comes to, once the process's state has been consulted.

use std::sync::Arc;

use agent_common::event::Call;
use agent_common::ioctl::Command;
use agent_common::maps::SpillTotals;

use crate::cuda::{Api, MemoryKind};
use crate::probes::Costs;

/// A short name. Equal names share one allocation, so comparing their addresses is enough.
pub type Name = Arc<str>;

/// A device as its process numbers them; `None` where that is not known.
pub type Ordinal = Option<u8>;

#[derive(Clone, Debug, PartialEq)]
pub enum Activity {
    Launch(Option<Name>),
    GraphLaunch,
    /// A launch into a capturing stream, which runs nothing.
    Captured,
    Instantiate,
    Copy {
        direction: u8,
        blocks_until_done: bool,
    },
    Memset,
    Allocate(MemoryKind),
    Free,
    Wait,
    Load,
    Compile(Option<Name>),
    Ioctl(Command),
    /// By its place in the configuration.
    Custom(usize),
    Other,
}

impl Activity {
    /// The `operation` labels of the histogram of host-side time.
    pub const TIMED: [&str; 6] = ["launch", "graph_launch", "memcpy", "alloc", "free", "sync"];

    /// An index into [`Self::TIMED`].
    #[inline]
    pub fn timed_as(&self) -> Option<usize> {
        Some(match self {
            Self::Launch(_) => 0,
            Self::GraphLaunch => 1,
            Self::Copy { .. } => 2,
            Self::Allocate(_) => 3,
            Self::Free => 4,
            Self::Wait => 5,
            _ => return None,
        })
    }
}

/// One call, or a number of like calls.
#[derive(Clone, Debug)]
pub struct Charge {
    pub activity: Activity,
    /// Only for a call that returns a `CUresult`.
    pub api: Option<&'static Api>,
    pub device: Ordinal,
    pub count: u64,
    pub was_spilled: bool,
    /// `None` if the return was not seen.
    pub result: Option<i32>,
    /// Over all the calls: host-side time, and threads, bytes or a custom argument.
    pub duration_ns: u64,
    pub amount: Option<u64>,
}

/// The probes' hits in calls of any kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hits {
    pub calls: u64,
    pub results_seen: u64,
    /// An estimate.
    pub overhead_ns: u64,
}

impl Hits {
    #[inline]
    pub fn of(flags: u8, calls: u64, costs: &Costs) -> Self {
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

impl Charge {
    /// Makes the charge for one call that for several like it.
    pub fn repeat(&mut self, totals: &SpillTotals) {
        (self.count, self.duration_ns) = (totals.calls, totals.duration_ns);
        self.amount = self.amount.map(|_| totals.amount);
    }

    #[inline]
    pub fn error(&self) -> Option<i32> {
        self.result.filter(|result| *result != 0)
    }

    /// The amount, unless the calls are known to have failed.
    #[inline]
    pub fn amount_done(&self) -> Option<u64> {
        self.amount.filter(|_| self.error().is_none())
    }
}
