//! The document of `/api/v1/recent`: the latest incidents and finished jobs, for the live page.
//! They tell more about tenants than /metrics does, so only a port with authentication gives them.
//! It never has stacks.

use serde::{Deserialize, Serialize};

use crate::incident::IncidentKind;
use crate::jobs::EndingKind;

pub const RECENT_ROUTE: &str = "/api/v1/recent";
pub const RECENT_VERSION: u32 = 1;

/// The route always answers with this and status 200. It changes every few seconds at most.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recent {
    pub version: u32,
    /// While this is set, the lists are empty, which does not mean that nothing has happened.
    pub unavailable: Option<Unavailable>,
    /// How far back the lists go.
    pub window_seconds: u64,
    /// The one that happened last comes first.
    pub incidents: Vec<RecentIncident>,
    /// Whether the window has more incidents than the list has room for.
    pub has_more_incidents: bool,
    /// The one that ended last comes first.
    pub jobs: Vec<FinishedJob>,
    /// Whether the window has more finished jobs than the list has room for.
    pub has_more_jobs: bool,
    /// Each sentence says what the lists may lack.
    pub caveats: Vec<String>,
}

impl Recent {
    /// Each list has at most this many rows.
    pub const MAX_ROWS: usize = 20;
    pub const WINDOW_SECONDS: u64 = 24 * 60 * 60;

    pub fn empty() -> Self {
        Self { version: RECENT_VERSION, window_seconds: Self::WINDOW_SECONDS, ..Self::default() }
    }

    pub fn unavailable(reason: UnavailableReason, message: impl Into<String>) -> Self {
        Self { unavailable: Some(Unavailable { reason, message: message.into() }), ..Self::empty() }
    }
}

/// Why the lists are not given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unavailable {
    pub reason: UnavailableReason,
    /// Whole sentences for a person, which also say how to get the lists.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnavailableReason {
    /// The port asks for neither a password nor a client certificate.
    NoAuthentication,
    /// The agent keeps no history.
    HistoryOff,
    /// The history cannot be read now. An unknown reason from a newer agent reads as this too.
    #[serde(other)]
    HistoryUnreadable,
}

/// One incident with its repeats. A field is `None` if it does not apply or is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecentIncident {
    /// The id that `warpwatch incidents` knows it by.
    pub id: String,
    pub kind: IncidentKind,
    /// When it first happened.
    pub timestamp_seconds: f64,
    /// When it last happened, and how often it has in all.
    pub last_timestamp_seconds: f64,
    pub count: u64,
    /// The name of the job that it happened to. A GPU's fault has those of all the jobs that it hit.
    pub job_names: Vec<String>,
    /// The GPUs that it happened on. The overview's devices have the names for these.
    pub uuids: Vec<String>,
    /// One line that says what happened.
    pub summary: String,
    /// What was observed, with its figures.
    pub evidence: Vec<String>,
}

/// One job that holds no GPU any more. A figure is `None` if it is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FinishedJob {
    /// The id of its record in the history.
    pub id: String,
    /// The name of its workload, such as `job 77`, or else its first process, such as `python 4242`.
    pub name: String,
    pub user: Option<String>,
    pub start_timestamp_seconds: f64,
    pub end_timestamp_seconds: f64,
    pub ending: EndingKind,
    /// Each sentence says what was observed of its ending.
    pub ending_evidence: Vec<String>,
    /// How many GPUs it has held.
    pub gpus: usize,
    /// The time for which it held them, added up.
    pub held_gpu_seconds: f64,
    /// The share of the watched part of that time in which they ran its kernels.
    pub busy_ratio: Option<f64>,
    /// Whether it shared a GPU in a way that makes those two figures estimates.
    pub is_estimate: bool,
}
