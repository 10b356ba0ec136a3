//! A finished trace: its spans and their analysis. docs/traces.md has the format.

mod analysis;
pub mod ids;
mod report;
mod spans;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use analysis::Analysis;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::engine::recorder::TraceEnd;

const FORMAT_VERSION: u32 = 1;

/// What is known about a trace from its start.
#[derive(Clone, Debug, Default)]
pub struct Header {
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    Error,
    Cancelled,
    #[value(skip)]
    Expired,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
            Self::Expired => "expired",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub span_id: String,
    pub parent_span_id: Option<String>,
    pub name: String,
    pub start_unix_ns: u64,
    pub end_unix_ns: u64,
    pub error: Option<String>,
    pub attributes: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    pub version: u32,
    pub id: String,
    pub trace_id: String,
    pub correlation_id: String,
    pub name: String,
    pub hostname: String,
    pub status: Status,
    pub tags: BTreeMap<String, String>,
    pub duration_seconds: f64,
    pub caveats: BTreeSet<String>,
    pub analysis: Analysis,
    /// Where it was sent over OTLP, or else why that failed.
    pub exported_to: Option<String>,
    pub export_error: Option<String>,
    /// The root comes first, and each parent before its children.
    pub spans: Vec<Span>,
}

impl Trace {
    pub fn new(end: TraceEnd, status: Status) -> Self {
        let (spans, analysis) = (spans::build(&end, status), Analysis::of(&end));
        let TraceEnd { header, setting, .. } = end;
        Self {
            version: FORMAT_VERSION,
            id: header.id,
            trace_id: header.trace_id,
            correlation_id: setting.correlation_id,
            name: header.name,
            hostname: setting.hostname,
            status,
            tags: header.tags,
            duration_seconds: crate::units::seconds(setting.end_ns - setting.start_ns),
            caveats: setting.caveats,
            analysis,
            exported_to: None,
            export_error: None,
            spans,
        }
    }
}
