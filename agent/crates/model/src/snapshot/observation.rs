//! What the probes have seen of one process, which the diagnosis judges. All times here are on the
//! monotonic clock, so that a step of the wall clock cannot look like a hang.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cuda::Api;
use crate::ledger::ProcessLabels;
use crate::probes::EntryRegisters;
use crate::process::ProcfsId;
use crate::steps::StepTotals;

/// One live process that the probes or a GPU know.
#[derive(Clone, Debug)]
pub struct ProcessObservation {
    pub id: ProcfsId,
    /// The UUID is set only if the process uses one GPU.
    pub labels: ProcessLabels,
    /// The real user id.
    pub uid: Option<u32>,
    pub process_group: Option<u32>,
    /// Since when any call of the process would have been seen. It is `None` if the process may be
    /// using a libcuda without probes, so that its silence means nothing.
    pub watched_since: Option<Duration>,
    /// Whether the probes have seen enough of it to call it idle.
    pub is_traced: bool,
    /// Whether the scope leaves it out.
    pub is_excluded: bool,
    /// Whether the overhead budget has the probes off calls that would show its progress.
    pub is_between_samples: bool,
    /// Whether the overhead budget has had the probes off its waits since its last launch.
    pub may_be_in_unseen_wait: bool,
    pub work: WorkHistory,
    /// The oldest comes first.
    pub calls_in_flight: Vec<BlockedCall>,
    pub driver_stay: Option<DriverStay>,
    pub failures: Failures,
    /// The live allocations of device memory, if any was seen.
    pub allocated_bytes: Option<u64>,
}

/// When a process last gave its GPUs work, and how much it has given in all.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkHistory {
    pub totals: WorkTotals,
    pub first_launch: Option<Duration>,
    /// The time of the last kernel launch or graph launch.
    pub last_launch: Option<Duration>,
    /// The time of the last launch or copy of any size.
    pub last_submission: Option<Duration>,
    /// The time of the last launch, or of the last second with many or large copies or memsets. A
    /// side thread's occasional copy is no progress.
    pub last_progress: Option<Duration>,
    /// The last launch or large copy, if its return was not probed. The process may still be in it.
    pub untimed_call: Option<&'static str>,
    pub download: Download,
    /// This is `None` until PyTorch has marked a step, or a fetch in a process that gives a GPU work.
    pub steps: Option<StepTotals>,
}

/// A process's totals over all its GPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkTotals {
    /// Graph launches are among these.
    pub launches: u64,
    pub allocations: u64,
    /// The bytes in all copies but those to the host.
    pub uploaded_bytes: u64,
    /// The time in finished waits and copies to the host.
    pub waited: Duration,
    /// Module loads are among these, since a compiler that runs as a program shows only as those.
    pub compilations: u64,
}

/// The latest run of copies to the host with hardly a launch among them, as in a checkpoint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Download {
    pub bytes: u64,
    pub began: Duration,
    pub last_copy: Duration,
    pub copies: u64,
    pub launches_since: u64,
}

/// A driver call that has not returned.
#[derive(Clone, Copy, Debug)]
pub struct BlockedCall {
    pub api: &'static Api,
    /// The blocked thread's id in the agent's pid namespace.
    pub tid: u32,
    pub registers: EntryRegisters,
    pub began: Duration,
    /// How many launches the blocked thread has made.
    pub own_launches: u64,
    /// How many launches the other threads have made since the blocked thread's last.
    pub launches_of_others: u64,
}

/// A thread that two looks at its stack have both found inside libcuda.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriverStay {
    pub tid: u32,
    /// The call's name, if the stack has that.
    pub call: Option<String>,
    pub first_seen: Duration,
}

impl DriverStay {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.tid == other.tid && self.call == other.call
    }
}

/// The errors that a process has not recovered from. Each is boxed, since most processes have none.
#[derive(Clone, Debug, Default)]
pub struct Failures {
    /// The errors after which CUDA refuses all further work in the context.
    pub fatal: Option<Box<ErrorRun>>,
    /// The failed launches since the last one that was seen to succeed.
    pub launches: Option<Box<ErrorRun>>,
    /// The allocations that found no memory, and that no retry has made up for.
    pub out_of_memory: Option<Box<ErrorRun>>,
}

/// Failed calls of one meaning.
#[derive(Clone, Copy, Debug)]
pub struct ErrorRun {
    /// The first call of the run.
    pub api: &'static str,
    /// The `CUresult` of that call.
    pub code: i32,
    pub first: Duration,
    pub last: Duration,
    pub count: u64,
    /// The size that the last failed allocation asked for.
    pub requested_bytes: Option<u64>,
}

/// A process that exited soon after it ran out of memory, without having launched again.
#[derive(Clone, Debug)]
pub struct OutOfMemoryExit {
    pub labels: ProcessLabels,
    /// The GPUs that it is known to have used. Its labels name one only if it used no other.
    pub uuids: BTreeSet<Arc<str>>,
    pub errors: ErrorRun,
    pub exited_at: Duration,
}

impl OutOfMemoryExit {
    /// Snapshots have an exit for this long, so that a slow scrape still sees it.
    pub const SHOWN_FOR: Duration = Duration::from_secs(600);
}
