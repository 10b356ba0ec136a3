//! The state of a process, and what else the diagnosis makes of one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::host_report::{Activity, Pace, StepPace};

/// What a process is doing with its devices. The most worrying state sorts first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProcessState {
    /// The process can no longer use its GPU.
    Failing,
    /// The process has been waiting, as below, for so long that it may be hung.
    Stuck,
    /// The process submits nothing, and is blocked in a driver call or has work on its GPU.
    Waiting,
    /// The process has submitted work recently.
    Running,
    /// The process has submitted no work recently.
    Idle,
    /// The probes have not seen the process, which is known only from a device's list.
    #[default]
    #[strum(serialize = "not traced")]
    NotTraced,
    /// The scope leaves the process out, so nothing is known of its calls.
    Excluded,
}

impl ProcessState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What the diagnosis makes of one process.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessJudgement {
    pub state: ProcessState,
    /// Why the state may be wrong, or is not what it seems.
    pub caveat: Option<&'static str>,
    pub activity: Activity,
    /// For how long it is known to have made no progress.
    pub silent_for: Option<Duration>,
    /// The size of a recent run of copies to the host that is large enough for a checkpoint.
    pub checkpoint_bytes: Option<u64>,
    pub pace: Option<Pace>,
    pub step_pace: Option<StepPace>,
    /// How fast its GPU memory has lately grown, in bytes a second. It is negative if that shrank.
    pub memory_growth: Option<f64>,
    /// Whether only its stack can tell, or has told, if it waits for its GPU.
    pub needs_stack: bool,
}

impl ProcessJudgement {
    pub fn new(state: ProcessState, caveat: Option<&'static str>) -> Self {
        Self { state, caveat, ..Self::default() }
    }
}
