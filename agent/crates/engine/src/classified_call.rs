//! A call with its kernel, device and copy direction resolved.

use agent_common::ioctl::IoctlCommand;
use agent_common::maps::SpillTotals;
use warpwatch_model::cuda::Api;
use warpwatch_model::cuda::MemoryKind;
use warpwatch_model::snapshot::InternedName;

/// A device as its process numbers them. It is `None` where that is not known.
pub type Ordinal = Option<u8>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CallKind {
    /// It comes with the kernel's name, if that is known.
    Launch(Option<InternedName>),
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
    /// It comes with the program's name, if that is known.
    Compile(Option<InternedName>),
    Ioctl(IoctlCommand),
    /// A call of the custom metric with this index in the configuration.
    Custom(usize),
    Other,
}

impl CallKind {
    /// The call's index in [`warpwatch_model::ledger::TIMED_OPERATIONS`], if it has one.
    #[inline]
    pub fn timed_operation(&self) -> Option<usize> {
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

/// One call, or a number of calls that are alike.
#[derive(Clone, Debug)]
pub struct ClassifiedCall {
    pub kind: CallKind,
    /// The row of the symbol table, but only for a call that returns a `CUresult`.
    pub api: Option<&'static Api>,
    pub device: Ordinal,
    pub count: u64,
    /// Whether only the calls' sums are known: the ring was full, or the calls are an estimate.
    pub was_spilled: bool,
    /// This is `None` if the return was not seen.
    pub result: Option<i32>,
    /// The host-side time of all the calls.
    pub duration_ns: u64,
    /// The threads, the bytes or the custom argument of all the calls.
    pub amount: Option<u64>,
}

impl ClassifiedCall {
    /// Makes this stand for several calls like it.
    pub fn set_totals(&mut self, totals: &SpillTotals) {
        self.count = totals.calls;
        self.duration_ns = totals.duration_ns;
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
