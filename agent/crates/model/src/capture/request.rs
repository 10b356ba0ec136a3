//! The requests that open and end a profile or a trace, and the engine's reasons to refuse them.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::selector::Selector;
use super::trace::TraceHeader;
use crate::process::ProcfsId;
use crate::workload::Workload;

/// A recording follows at most this many live descendants of its root process.
pub const MAX_DESCENDANTS: usize = 2048;

/// The process that a recording was opened for, with its descendants at that time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RootProcess {
    /// The root comes first, and its descendants after it.
    pub processes: Vec<ProcfsId>,
    pub workload: Arc<Workload>,
    /// The root's user id, if it is known.
    pub user: Option<u32>,
}

/// A recording sees every call once it has been open for this long. A thread that calls often
/// notices that it is watched only at the kernel's next tick, which takes at most 10 ms.
pub const SETTLING_TIME: Duration = Duration::from_millis(15);

/// Which processes a recording covers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordingScope {
    pub selector: Selector,
    /// This is `None` if the selector names no process.
    pub root: Option<RootProcess>,
}

/// What a profile records beside launches, copies and waits, and when it ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProfilePlan {
    /// Without a duration, the profile runs until the client stops it or its process ends.
    pub duration: Option<Duration>,
    /// The profile is cut short when it has this many spans.
    pub max_events: u64,
    /// Whether to record allocations and frees.
    pub memory: bool,
    /// Whether to sample the GPUs' utilization, temperature, power and memory.
    pub devices: bool,
    /// Whether to sample the processes' CPU time and host memory.
    pub cpu: bool,
}

/// Whether a recording is a profile or a trace, with its settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RecordingPlan {
    Profile(ProfilePlan),
    Trace(TraceHeader),
}

/// Asks the engine to open a profile or a trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordingRequest {
    /// The id by which later queries name the recording.
    pub id: String,
    /// See [`RecordingInfo::correlation_id`](super::RecordingInfo::correlation_id).
    pub correlation_id: String,
    pub scope: RecordingScope,
    pub plan: RecordingPlan,
}

/// Why the engine refused a query about a recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RecordingError {
    /// The limit on open recordings of this kind, which is the value, has been reached.
    TooMany(u64),
    /// No open recording has the id.
    Unknown,
    /// The client abandoned the recording, and the engine has closed it.
    Expired,
    /// Several open recordings have the correlation id that was given as the id.
    Ambiguous,
}

/// Whether a read of a profile also ends it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProfileEnding {
    /// The profile ends only if it is over by its own plan.
    IfDue,
    /// The client stops the profile.
    Now,
}
