//! An incident is something that went wrong at one time. A finding closes, and an incident is kept.

use serde::{Deserialize, Serialize};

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

/// One incident with its repeats, as the history stores it and `warpwatch incidents` prints it.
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
}

/// The engine's word that an incident has to be stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IncidentUpdate {
    pub incident: Incident,
    /// Each incident has this set in one update only, which is the one to log and to export.
    pub is_announcement: bool,
}
