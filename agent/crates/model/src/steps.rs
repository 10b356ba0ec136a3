//! Training steps, and the ranges that PyTorch marks them with. All times here are the host's.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::process::ProcfsId;
use crate::sampling::OverheadBudget;

/// The share of a process's time that the probes on its ranges may take, unless an option says more.
pub const DEFAULT_RANGE_BUDGET: OverheadBudget = OverheadBudget(0.001);

/// What one process's current program has been seen to do so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StepTotals {
    /// The optimizer steps. Several optimizers in one step count once. This is 0 in a process that
    /// only fetches data, such as one that serves a model.
    pub steps: u64,
    /// How many of the steps have a duration, and the sum of those. The first has none, and neither
    /// has the first after unseen time.
    pub timed_steps: u64,
    pub step_time: Duration,
    /// The time in a data loader's fetches that have returned. It is 0, and means nothing, unless
    /// `sees_fetches` is set.
    pub data_wait: Duration,
    /// Whether a fetch has been timed. A job may have another loader, and a stripped build of PyTorch
    /// does not show where a fetch ends.
    pub sees_fetches: bool,
    /// When the fetch that has not returned yet began, on the monotonic clock.
    pub fetching_since: Option<Duration>,
    /// When the latest step ended, on the monotonic clock.
    pub last_step_at: Option<Duration>,
    /// The time in which its ranges were not seen, most often because they cost too much. If this is
    /// not 0, `steps` and `data_wait` are too low, but the mean step time still holds.
    pub unseen_time: Duration,
    /// Whether its ranges are not seen now, so that a lack of steps means nothing.
    pub is_unseen: bool,
}

/// The counters of steps in one process's series.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StepCounters {
    pub steps: u64,
    /// This is `None` until a fetch has been timed.
    pub data_wait_ns: Option<u64>,
    pub unseen_ns: u64,
    /// Whether the process has lately gone without probes, so that rates of the first two would be wrong.
    pub is_withdrawn: bool,
}

/// What a range stands for, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RangeKind {
    /// One optimizer's `step`. A training step can have several.
    OptimizerStep,
    ZeroGrad,
    /// A `DataLoader` gives the next batch.
    Fetch,
    Other,
}

impl RangeKind {
    pub fn of(name: &[u8]) -> Self {
        if name.starts_with(b"Optimizer.step#") {
            Self::OptimizerStep
        } else if name.starts_with(b"Optimizer.zero_grad#") {
            Self::ZeroGrad
        } else if name.starts_with(b"enumerate(DataLoader)#") {
            Self::Fetch
        } else {
            Self::Other
        }
    }
}

/// What the engine asks of the probes on ranges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RangePlan {
    /// The live processes that have marked a range, and while links are not shared those that use CUDA.
    pub users: BTreeSet<ProcfsId>,
    /// Those of them that have to go without the probes for now.
    pub over_budget: BTreeSet<ProcfsId>,
    /// How many children they have forked, each of which has inherited its parent's breakpoints.
    pub forks: u64,
}

/// What the probes say about the processes in a [`RangePlan`]. Each report replaces the last one whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RangeCoverage {
    /// Those that should have the probes, and do not.
    pub unlinked: BTreeSet<ProcfsId>,
    /// The most processes that have links of their own on one library.
    pub linked_processes: usize,
}
