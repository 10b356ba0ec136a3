//! An incident is something that went wrong at one time. A finding closes, and an incident is kept.

use serde::{Deserialize, Serialize};

use crate::host_report::Activity;
use crate::jobs::JobKey;
use crate::process::ProcfsId;
use crate::stack::ProcessStack;
use crate::workload::Workload;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum IncidentKind {
    OutOfMemory,
    Hang,
    FatalError,
    GpuFault,
    /// A newer agent has written a kind that this build does not know.
    #[default]
    #[serde(other)]
    Other,
}

impl IncidentKind {
    /// The kinds that this build makes.
    pub const KNOWN: [Self; 4] = [Self::OutOfMemory, Self::Hang, Self::FatalError, Self::GpuFault];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// One incident with its repeats, as the history stores it and `warpwatch incidents` prints it. The
/// details are those of the first time, and for a hang those of its gravest time.
/// A field is `None` or empty if it does not apply to the kind,
/// or is not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    /// No other incident on any host has this id. A later copy replaces an earlier one.
    pub id: String,
    pub kind: IncidentKind,
    pub hostname: String,
    /// When it first happened.
    pub timestamp_seconds: f64,
    /// When it last happened, and how often it has in all.
    pub last_timestamp_seconds: f64,
    pub count: u64,
    pub pid: Option<u32>,
    pub comm: Option<String>,
    #[serde(rename = "labels", with = "crate::workload::as_labels")]
    pub workload: Workload,
    pub uuid: Option<String>,
    /// One line that says what happened.
    pub summary: String,
    /// What was observed, with its figures.
    pub evidence: Vec<String>,
    /// The job of `pid`. A GPU's fault has `jobs_hit` instead.
    pub job: Option<JobKey>,
    /// The real user id of `pid`.
    pub uid: Option<u32>,
    /// The first few processes that it happened to, over all repeats.
    pub pids: Vec<u32>,
    /// The GPUs that it happened on, over all repeats.
    pub uuids: Vec<String>,
    /// An incident with the same text here is a repeat, if it comes soon enough.
    pub fold_key: String,
    /// Whether it is stored and not yet logged, as a hang is in its first seconds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_provisional: bool,

    /// The failed call, for out of memory and a fatal error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<FailedCall>,

    // Out of memory.
    pub requested_bytes: Option<u64>,
    /// What the process itself held on that GPU, as in [`Neighbour`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_used_bytes: Option<u64>,
    /// The size of the GPU's memory, or of the MIG instance's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_total_bytes: Option<u64>,
    /// The other processes on that GPU or MIG instance. The one that held most comes first.
    pub neighbours: Vec<Neighbour>,

    // A hang.
    /// The verdict that `warpwatch why` would have given on this host, such as `waited_for`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waited_for: Vec<HungRank>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<HungRank>,
    /// How long it has lasted so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_seconds: Option<f64>,
    /// This is `None` while it lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<HangEnding>,

    // A GPU's fault.
    /// The kind of the finding that stands for the fault, such as `gpu_fatal_xid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci_address: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs_hit: Vec<HitJob>,
}

impl Incident {
    /// Returns all that it happened to, as pids with their labels. A job that had no process on the
    /// GPU has no pid. Neighbours are not among them.
    pub fn subjects(&self) -> impl Iterator<Item = (Option<u32>, &Workload)> {
        let own = self.pids.iter().copied().map(Some).chain([self.pid]);
        let ranks = self.waited_for.iter().chain(&self.waiting);
        let hit = self.jobs_hit.iter().flat_map(|hit| {
            hit.pids.iter().copied().map(Some).chain([None]).map(|pid| (pid, &hit.workload))
        });
        own.map(|pid| (pid, &self.workload))
            .chain(ranks.map(|rank| (Some(rank.pid), &rank.workload)))
            .chain(hit)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedCall {
    /// The driver's function, such as `cuStreamSynchronize`.
    pub call: String,
    /// The `CUresult` and its name.
    pub code: i32,
    pub name: Option<String>,
}

/// What another process held when an allocation failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Neighbour {
    pub pid: u32,
    pub comm: Option<String>,
    #[serde(rename = "labels", with = "crate::workload::as_labels")]
    pub workload: Workload,
    /// Its live allocations at that instant, as the probes saw them.
    pub allocated_bytes: Option<u64>,
    /// Whether it may have held more, in a pool, in managed memory or in allocations that the
    /// probes did not see.
    pub is_partial: bool,
    /// NVML's figure at the last poll before that instant, and how old the poll was then.
    pub memory_used_bytes: Option<u64>,
    pub memory_used_age_seconds: Option<f64>,
}

impl Neighbour {
    /// The best figure for what it held. NVML's is older, so it counts only where the probes' is
    /// not whole.
    pub fn held_bytes(&self) -> Option<u64> {
        match self.allocated_bytes {
            Some(bytes) if !self.is_partial => Some(bytes),
            seen => seen.max(self.memory_used_bytes),
        }
    }
}

/// A job that one diagnosis has found stuck. The fields are as in [`Incident`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HangReport {
    /// This is empty if only the GPU is known, as under MPS.
    pub stuck: Vec<ProcfsId>,
    pub since_timestamp_seconds: f64,
    /// Whether the probes saw the job work before it stopped. If not, it may have hung for longer.
    pub has_seen_progress: bool,
    /// Whether the others wait for a rank that works or writes a checkpoint, which is not named.
    pub may_be_healthy: bool,
    pub workload: Workload,
    pub uuids: Vec<String>,
    pub verdict: Option<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub waited_for: Vec<HungRank>,
    pub waiting: Vec<HungRank>,
}

impl HangReport {
    /// The stacks of one hang take this much at most.
    pub const MAX_STACK_BYTES: usize = 256 << 10;

    /// Gives a stack to each rank that lacks one, as far as there is room. The ranks that are waited
    /// for come first.
    pub fn fill_stacks(&mut self, stack_of: impl Fn(u32) -> Option<ProcessStack>) {
        let stacks = self.ranks().filter_map(|rank| rank.stack.as_ref());
        let mut room = Self::MAX_STACK_BYTES.saturating_sub(stacks.map(ProcessStack::bytes).sum());
        let ranks = self.waited_for.iter_mut().chain(&mut self.waiting);
        for rank in ranks.filter(|rank| rank.stack.is_none()) {
            rank.stack = stack_of(rank.pid).filter(|stack| stack.bytes() <= room);
            room -= rank.stack.as_ref().map_or(0, ProcessStack::bytes);
        }
    }

    pub fn fill_stacks_from(&mut self, other: &Self) {
        self.fill_stacks(|pid| other.ranks().find(|rank| rank.pid == pid)?.stack.clone());
    }

    pub fn ranks(&self) -> impl Iterator<Item = &HungRank> {
        self.waited_for.iter().chain(&self.waiting)
    }
}

/// One process of a job that hangs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HungRank {
    pub pid: u32,
    pub rank: Option<u32>,
    pub comm: String,
    #[serde(rename = "labels", with = "crate::workload::as_labels")]
    pub workload: Workload,
    pub activity: Activity,
    /// Stacks show tenants' code, so they must stay out of the log and of every export.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<ProcessStack>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HangEnding {
    /// The job made progress again.
    WentOn,
    Exited,
    /// The agent stopped seeing the job, as in a pause or a restart.
    #[serde(other)]
    Unknown,
}

/// A job that was on a GPU, or had been assigned it, when the GPU had a fault.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HitJob {
    pub job: JobKey,
    #[serde(rename = "labels", with = "crate::workload::as_labels")]
    pub workload: Workload,
    /// The name of the first of its processes on the GPU, and the first few of their pids.
    pub comm: Option<String>,
    pub pids: Vec<u32>,
    /// Whether the kubelet or Slurm had given it the GPU.
    pub is_assigned: bool,
    /// Whether its processes had left the GPU just before the fault was reported.
    pub had_exited: bool,
}

impl HitJob {
    /// Returns the name that a person knows the job by.
    pub fn title(&self) -> String {
        let process = self.pids.first().zip(self.comm.as_ref());
        let process = process.map(|(pid, comm)| format!("process {pid} ({comm})"));
        self.workload.title().or(process).unwrap_or_else(|| self.job.name.clone())
    }
}

/// The engine's word that an incident has to be stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IncidentUpdate {
    pub incident: Incident,
    /// Each incident has this set in one update only, which is the one to log and to export.
    pub is_announcement: bool,
}
