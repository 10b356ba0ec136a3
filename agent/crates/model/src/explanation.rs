//! What `warpwatch why --json` prints. docs/concepts/hangs.md has the rule behind each verdict.

use serde::{Deserialize, Serialize};

use crate::finding::Finding;
use crate::host_report::{Activity, HostReport, StepPace};
use crate::stack::{NativeFrame, ProcessStack, PythonFrame};
use crate::workload::Workload;

pub const EXPLANATION_VERSION: u32 = 1;

/// Of several jobs, the one with the earliest verdict here is shown first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JobOutcome {
    RankDied,
    Mismatch,
    Deadlock,
    /// That is no fault in itself: the rank may be writing a checkpoint.
    WaitedFor,
    GpuOrNetwork,
    /// A process that has no other ranks waits for its GPU.
    Stuck,
    Failing,
    CannotTell,
    SlowRank,
    Running,
    Idle,
    NoJob,
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub version: u32,
    /// This and `summary` are those of the first job.
    pub verdict: JobOutcome,
    pub summary: String,
    pub jobs: Vec<JobExplanation>,
    pub waited_for: Vec<NamedRank>,
    pub waiting: Vec<NamedRank>,
    /// These hold back a job that still makes progress.
    pub slow: Vec<NamedRank>,
    pub findings: Vec<HostFinding>,
    /// Each sentence says what cannot be judged, and why.
    pub unknowns: Vec<String>,
    #[serde(flatten)]
    pub sources: GatheredReports,
}

/// What an explanation was made from, and all that `--from` reads of a saved one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GatheredReports {
    pub hosts: Vec<HostReport>,
    pub unanswered: Vec<UnansweredPeer>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnansweredPeer {
    pub peer: String,
    pub error: String,
}

#[derive(Debug, Serialize)]
pub struct JobExplanation {
    /// A name for a person, such as `job 77`.
    pub title: String,
    pub verdict: JobOutcome,
    /// Whether all its processes have exited, so that this describes the hang in which it ended.
    pub has_ended: bool,
    pub processes: usize,
    pub hostnames: Vec<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: Option<String>,
    /// The medians over its ranks.
    pub step_pace: Option<StepPace>,
    /// The smallest group comes first.
    pub stack_groups: Vec<StackGroup>,
}

#[derive(Debug, Serialize)]
pub struct NamedRank {
    /// The index of its job in [`Explanation::jobs`].
    pub job: usize,
    pub hostname: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub comm: String,
    #[serde(rename = "labels", with = "crate::workload::as_labels")]
    pub workload: Workload,
    pub activity: Activity,
    pub step_pace: Option<StepPace>,
    /// For how long it has been in a data loader's fetch, if it is in one.
    pub fetching_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<ProcessStack>,
}

/// The processes of a job whose main threads are at the same place.
#[derive(Debug, Serialize)]
pub struct StackGroup {
    pub processes: usize,
    /// Names them for a person, such as `ranks 0-6 on node-1`.
    pub who: String,
    pub ranks: Vec<u32>,
    /// The driver call that one of each process's threads is in.
    pub in_call: Option<String>,
    pub python: Vec<PythonFrame>,
    /// These are compared, and given, only where there are no Python frames.
    pub native: Vec<NativeFrame>,
}

#[derive(Debug, Serialize)]
pub struct HostFinding {
    pub hostname: String,
    #[serde(flatten)]
    pub finding: Finding,
}
