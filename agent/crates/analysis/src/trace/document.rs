//! The document of a finished trace. Its JSON is a released format, which docs/reference/traces.md explains.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use warpwatch_model::capture::{FinishedTrace, TraceStatus};
use warpwatch_model::finding::Finding;
use warpwatch_model::units;

use super::analysis::TraceAnalysis;
use super::spans::{self, TraceSpan};

const FORMAT_VERSION: u32 = 1;

/// One host's part of a trace, as it is saved, printed and exported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    pub version: u32,
    /// The id of the root span, which also identifies the trace to the agent.
    pub id: String,
    /// The W3C trace id, which the parts from all hosts share.
    pub trace_id: String,
    pub correlation_id: String,
    pub name: String,
    pub hostname: String,
    pub status: TraceStatus,
    pub tags: BTreeMap<String, String>,
    pub duration_seconds: f64,
    /// Each caveat is a reason why the trace may be incomplete.
    pub caveats: BTreeSet<String>,
    pub analysis: TraceAnalysis,
    /// The agent's open findings about the processes and their GPUs at the trace's end. This is
    /// `None` if the agent gave no diagnosis.
    pub findings: Option<Vec<Finding>>,
    /// The OTLP endpoint that received the trace, if one did.
    pub exported_to: Option<String>,
    /// Why the export failed, if it did.
    pub export_error: Option<String>,
    /// The root comes first, and each parent before its children.
    pub spans: Vec<TraceSpan>,
}

impl Trace {
    pub fn new(
        finished: FinishedTrace,
        status: TraceStatus,
        findings: Option<Vec<Finding>>,
    ) -> Self {
        let spans = spans::build(&finished, status);
        let analysis = TraceAnalysis::of(&finished, findings.as_deref().unwrap_or_default());
        let FinishedTrace { header, info, .. } = finished;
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
            findings,
            exported_to: None,
            export_error: None,
            spans,
        }
    }
}
