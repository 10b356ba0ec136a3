//! Counts what the agent failed to see, by reason. docs/reference/metrics.md says what each reason costs.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// Why the agent missed an event, or a detail of one. The ring is the BPF ring buffer that carries
/// the probes' events.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Loss {
    /// The ring was full, and so was the map that counts calls in the kernel in that case.
    SpillMapFull,
    /// The probes' map of traced processes was full.
    ProcessMapFull,
    /// The engine's table of processes was full, so the call was counted under `pid="other"`.
    ProcessTableFull,
    /// A start, fork, exec or exit event found no room in the ring.
    LifecycleRingFull,
    /// The probes' map of threads was full, so the call has no result.
    ThreadMapFull,
    /// The probe could not read a size, a name or a value from the process's memory.
    ArgumentsUnreadable,
    /// One of the engine's tables of allocations, kernels, streams or names was full.
    DriverTableFull,
    /// A call was counted in the kernel without its arguments, and either changes the driver's state
    /// or may have been captured into a graph.
    OperandsSpilled,
    /// A custom duration's call returned after its entry had been evicted from the map.
    EntryNotSeen,
    /// The ring held something that is no event, which is a bug.
    Malformed,
    /// The kernel overwrote messages in its log before they were read.
    KernelLogOverrun,
    /// Too many lookups of processes were waiting, so a process may lack its workload labels.
    LookupQueueFull,
    /// A table of the driver's faults was full, so a fault may lack its finding.
    FaultTableFull,
    /// A driver's handles led to the wrong names, so kernels that were looked up unseen stay unknown.
    HandleNameMismatch,
    /// A process needed links of its own and got none, or got them when it could already launch.
    ProcessNotLinked,
    /// A table of communicators, their peers or exited ranks was full.
    RankTableFull,
    /// The stacks that were saved from hangs took too much memory, so one was dropped.
    StackTableFull,
    /// An incident was over its tenant's rate, or a table that incidents are made from was full.
    IncidentDropped,
    /// The beginning or end of one of PyTorch's ranges found no room, or no process to count in.
    RangeLost,
    /// A process had too many ranges open at once, so the oldest was forgotten.
    RangeTableFull,
}

impl Loss {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether a profile or a trace that is open at the time may lack something because of it.
    pub fn may_affect_recordings(self) -> bool {
        !matches!(self, Self::KernelLogOverrun | Self::LookupQueueFull | Self::StackTableFull)
    }

    /// Whether the call itself was counted, and only a detail of it is missing.
    pub fn is_partial(self) -> bool {
        matches!(
            self,
            Self::ProcessTableFull
                | Self::ThreadMapFull
                | Self::ArgumentsUnreadable
                | Self::DriverTableFull
                | Self::OperandsSpilled
                | Self::LookupQueueFull
                | Self::FaultTableFull
                | Self::HandleNameMismatch
                | Self::RankTableFull
                | Self::StackTableFull
                | Self::IncidentDropped
                | Self::RangeTableFull
        )
    }
}

/// A counter for each [`Loss`].
#[derive(Clone, Debug, Default)]
pub struct Losses([u64; Loss::ALL.len()]);

impl Losses {
    pub fn add(&mut self, loss: Loss, count: u64) {
        self.0[loss as usize] += count;
    }

    pub fn get(&self, loss: Loss) -> u64 {
        self.0[loss as usize]
    }
}
