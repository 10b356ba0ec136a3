//! A trace as the engine knows it: what opened it, and what it has gathered when it ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bursts::Bursts;
use super::profile::RecordingInfo;

/// What is known about a trace from its start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TraceHeader {
    /// That of its root span.
    pub id: String,
    pub trace_id: String,
    pub parent_span_id: Option<String>,
    /// W3C's, which are handed on as they came.
    pub flags: String,
    pub name: String,
    pub tags: BTreeMap<String, String>,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum TraceStatus {
    #[default]
    Ok,
    Error,
    Cancelled,
    /// Nobody finished it in time. Only the agent gives this status.
    Expired,
}

impl TraceStatus {
    /// The statuses that a user can give.
    pub const CHOICES: &[Self] = &[Self::Ok, Self::Error, Self::Cancelled];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FinishedTrace {
    pub header: TraceHeader,
    pub info: RecordingInfo,
    pub names: Vec<Arc<str>>,
    pub bursts: Bursts,
}
