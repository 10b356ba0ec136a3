//! What a call comes to, once the process's state has been consulted.

use std::sync::Arc;

use agent_common::ioctl::Command;
use agent_common::maps::SpillTotals;

use crate::cuda::{Api, MemoryKind};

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
    pub const TIMED: [&str; 7] =
        ["launch", "graph_launch", "memcpy", "memset", "alloc", "free", "sync"];

    /// An index into [`Self::TIMED`].
    #[inline]
    pub fn timed_as(&self) -> Option<usize> {
        Some(match self {
            Self::Launch(_) => 0,
            Self::GraphLaunch => 1,
            Self::Copy { .. } => 2,
            Self::Memset => 3,
            Self::Allocate(_) => 4,
            Self::Free => 5,
            Self::Wait => 6,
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
