//! What the engine is told when a profile or a trace is opened, and why it may refuse.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::selector::Selector;
use super::trace::TraceHeader;
use crate::process::ProcfsId;
use crate::workload::Workload;

/// Live processes in one recording's family.
pub const MAX_DESCENDANTS: usize = 2048;

/// The process that a recording names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RootProcess {
    /// It comes first, and its descendants after it.
    pub processes: Vec<ProcfsId>,
    pub workload: Arc<Workload>,
    pub user: Option<u32>,
}

/// A hot thread learns that it is watched at the kernel's next tick, which is 10 ms at most. After
/// this time, a recording that has begun sees every call.
pub const SETTLING_TIME: Duration = Duration::from_millis(15);

/// What a recording is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordingScope {
    pub selector: Selector,
    pub root: Option<RootProcess>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProfilePlan {
    pub duration: Option<Duration>,
    pub max_events: u64,
    pub memory: bool,
    pub devices: bool,
    pub cpu: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RecordingPlan {
    Profile(ProfilePlan),
    Trace(TraceHeader),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordingRequest {
    pub id: String,
    pub correlation_id: String,
    pub scope: RecordingScope,
    pub plan: RecordingPlan,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RecordingError {
    TooMany(u64),
    Unknown,
    Expired,
    Ambiguous,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProfileEnding {
    IfDue,
    Now,
}
