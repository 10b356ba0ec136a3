//! What the engine wants of the probes, and what they report about themselves.

use std::collections::BTreeMap;
use std::time::Duration;

use agent_common::event::Call;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// Which calls take a return probe: the values of `--results`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ResultsMode {
    Adaptive,
    All,
    Off,
    None,
}

impl ResultsMode {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum LinkKind {
    /// One multi-uprobe link serves all symbols of a library.
    Multi,
    /// Each symbol has a perf event of its own.
    Classic,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum IoctlMethod {
    Kprobe,
    Tracepoint,
}

/// Why a library got no probes.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum SkipReason {
    AttachFailed,
    LibraryLimit,
    LibraryUnusable,
}

impl SkipReason {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What one hit of a probe takes from the calling thread on this host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeCosts {
    pub entry: Duration,
    pub stepped_entry: Duration,
    /// On top of the entry.
    pub at_return: Option<Duration>,
}

/// How the probes are attached, and to how much.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeState {
    pub links: LinkKind,
    pub results: ResultsMode,
    /// How ioctls are traced now, if they are.
    pub ioctls: Option<IoctlMethod>,
    /// When the host's libraries were first attached.
    pub attached_since_boot: Duration,
    pub costs: ProbeCosts,
    /// Kernel memory.
    pub map_bytes: Option<u64>,
    pub libraries: u64,
    /// By reason.
    pub skipped: BTreeMap<SkipReason, u64>,
}

/// A library has got or lost its probes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProbeChange {
    pub at: Duration,
    pub has_probes_now: bool,
}

/// The state that the engine wants the probes to be in. Each plan replaces the last one whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbePlan {
    /// Whether any process uses a GPU. The costly way to trace ioctls is worth it only then.
    pub has_gpu_work: bool,
    /// The processes of open recordings, by pid.
    pub watched: BTreeMap<u32, WatchLevel>,
    /// Whether a profile needs return probes on launches and asynchronous copies.
    pub needs_return_probes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WatchLevel {
    /// The probes report the process's forks and its exit.
    Descendants,
    /// They also report the exact time and the result of every call.
    Results,
}

/// Whether launches and asynchronous copies have return probes, which a profile waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ReturnProbes {
    #[default]
    NotYet,
    Ready,
    Impossible,
}

/// What the probes' maps hold at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MapSurvey {
    /// The calls that have not returned, one for each thread at most.
    pub calls_in_flight: Vec<CallInFlight>,
    /// The name of each map, with its number of entries.
    pub map_entries: Vec<(String, usize)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CallInFlight(#[serde(with = "crate::pod_bytes")] pub Call);
