//! What the history tells others: the bodies of the control socket's routes that read it, each of
//! which takes a POST, and its statistics.

use serde::{Deserialize, Serialize};

use crate::capture::Selector;
use crate::incident::Incident;
use crate::jobs::{JobGroup, JobGrouping, JobRecord, JobsRequest};

/// Answers a [`JobPageRequest`] with a [`JobPage`].
pub const JOBS_ROUTE: &str = "/v1/jobs";
/// Answers a [`JobSumsRequest`] with a [`JobSumsAnswer`].
pub const JOB_SUMS_ROUTE: &str = "/v1/jobs/sums";
/// Answers an [`IncidentPageRequest`] with an [`IncidentPage`].
pub const INCIDENTS_ROUTE: &str = "/v1/incidents";
pub const HISTORY_ANSWER_VERSION: u32 = 1;
/// The agent adds up no more groups than this, so that its memory is bounded.
pub const MAX_JOB_GROUPS: usize = 4096;

/// Where a page ended. Only the agent that gave it can read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PageCursor(pub String);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobPageRequest {
    pub filter: JobsRequest,
    /// The `next` of the page before.
    pub after: Option<PageCursor>,
}

/// Each record that matches is in one page only. They are in no order that a client may rely on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobPage {
    pub version: u32,
    pub records: Vec<JobRecord>,
    /// This is `None` on the last page. Any page can be empty.
    pub next: Option<PageCursor>,
    /// What the answer may lack. Several pages can have the same caveat.
    pub caveats: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobSumsRequest {
    #[serde(default)]
    pub filter: JobsRequest,
    pub by: JobGrouping,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobSumsAnswer {
    pub version: u32,
    /// These are in the order of their values. With more than [`MAX_JOB_GROUPS`] this is `None`,
    /// and the client has to add up the records of [`JOBS_ROUTE`].
    pub groups: Option<Vec<JobGroup>>,
    pub caveats: Vec<String>,
}

/// An incident is in each window that overlaps the time from its first to its last repeat.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IncidentsRequest {
    /// The window includes this Unix time.
    pub since_timestamp_seconds: Option<f64>,
    /// The window ends just before this one.
    pub until_timestamp_seconds: Option<f64>,
    pub select: Selector,
}

impl IncidentsRequest {
    /// A GPU's fault matches if a job that it hit does.
    pub fn matches(&self, incident: &Incident) -> bool {
        self.since_timestamp_seconds.is_none_or(|since| incident.last_timestamp_seconds >= since)
            && self.until_timestamp_seconds.is_none_or(|until| incident.timestamp_seconds < until)
            && incident.subjects().any(|(pid, workload)| {
                (self.select.pid.is_none() || self.select.pid == pid)
                    && self.select.matches(workload)
            })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IncidentPageRequest {
    pub filter: IncidentsRequest,
    /// The `next` of the page before.
    pub after: Option<PageCursor>,
}

/// Its fields mean what those of a [`JobPage`] do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IncidentPage {
    pub version: u32,
    pub incidents: Vec<Incident>,
    pub next: Option<PageCursor>,
    pub caveats: Vec<String>,
}

/// The latest incidents and ended jobs. In each list, the one that happened last comes first.
#[derive(Clone, Debug, Default)]
pub struct LatestEntries {
    pub incidents: Vec<Incident>,
    pub jobs: Vec<JobRecord>,
    pub caveats: Vec<String>,
}

/// Why the history lacks a job's record or an incident.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Omission {
    /// It was older than the retention.
    Expired,
    /// It made room for newer entries.
    Evicted,
    /// It could not be written, and the backlog was full.
    Dropped,
}

impl Omission {
    pub const ALL: [Self; 3] = [Self::Expired, Self::Evicted, Self::Dropped];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What the history has done since the agent started. An entry is a job's record or an incident.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistoryStatistics {
    /// The size of its files. This is `None` while they are not open.
    pub bytes: Option<u64>,
    /// An entry counts each time that it is written.
    pub written: u64,
    /// How many entries wait because writes fail.
    pub backlog: u64,
    pub omitted: [u64; Omission::ALL.len()],
}

impl HistoryStatistics {
    pub fn omit(&mut self, reason: Omission, entries: u64) {
        self.omitted[reason as usize] += entries;
    }

    pub fn omitted(&self, reason: Omission) -> u64 {
        self.omitted[reason as usize]
    }
}
