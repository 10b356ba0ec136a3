//! A finished trace: its spans and their analysis. docs/traces.md has the format.

mod analysis;
pub mod ids;
mod report;
mod spans;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use warpwatch_model::capture::{FinishedTrace, TraceStatus};
use warpwatch_model::units;

pub use analysis::TraceAnalysis;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceSpan {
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
    pub status: TraceStatus,
    pub tags: BTreeMap<String, String>,
    pub duration_seconds: f64,
    pub caveats: BTreeSet<String>,
    pub analysis: TraceAnalysis,
    /// Where it was sent over OTLP, or else why that failed.
    pub exported_to: Option<String>,
    pub export_error: Option<String>,
    /// The root comes first, and each parent before its children.
    pub spans: Vec<TraceSpan>,
}

impl Trace {
    pub fn new(end: FinishedTrace, status: TraceStatus) -> Self {
        let (spans, analysis) = (spans::build(&end, status), TraceAnalysis::of(&end));
        let FinishedTrace { header, info, .. } = end;
        Self {
            version: FORMAT_VERSION,
            id: header.id,
            trace_id: header.trace_id,
            correlation_id: info.correlation_id,
            name: header.name,
            hostname: info.hostname,
            status,
            tags: header.tags,
            duration_seconds: units::seconds(info.end_ns - info.start_ns),
            caveats: info.caveats,
            analysis,
            exported_to: None,
            export_error: None,
            spans,
        }
    }
}
