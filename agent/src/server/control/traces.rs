//! The routes that start, finish and list traces.

use std::time::Duration;

use warpwatch_analysis::trace::{Trace, ids};
use warpwatch_model::capture::{RecordingPlan, RecordingRequest, TraceHeader};
use warpwatch_model::control::{FinishRequest, OpenTraceRow, RecordingOpened, TraceRequest};
use warpwatch_model::messages::{Answer, Query};
use warpwatch_model::text;

use super::ControlServer;
use super::recordings::{RecordingIds, RecordingKind};
use super::request::{ControlError, ControlResult, ok_json, parse_duration};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
/// These are the W3C trace flags of a trace that has no parent.
const SAMPLED_FLAGS: &str = "01";

fn trace_header(request: &TraceRequest, own_ids: &RecordingIds) -> ControlResult<TraceHeader> {
    let printable_tag = |(key, value): (&String, &String)| {
        (text::label(key.as_bytes()), text::long_name(value.as_bytes()))
    };
    let timeout = parse_duration("timeout_seconds", request.timeout_seconds)?;
    let mut header = TraceHeader {
        id: own_ids.id.clone(),
        trace_id: ids::trace_id_of(&own_ids.correlation_id),
        parent_span_id: None,
        flags: SAMPLED_FLAGS.to_owned(),
        name: text::label(request.name.as_bytes()),
        tags: request.tags.iter().map(printable_tag).collect(),
        timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
    };
    if let Some(traceparent) = &request.traceparent {
        let [trace_id, parent_span_id, flags] =
            ids::parse_traceparent(traceparent).ok_or_else(|| {
                ControlError::bad_request("traceparent is not a valid W3C traceparent")
            })?;
        header.trace_id = trace_id.to_owned();
        header.parent_span_id = Some(parent_span_id.to_owned());
        header.flags = flags.to_owned();
    }
    Ok(header)
}

impl ControlServer {
    pub(super) async fn start_trace(
        &self,
        request: TraceRequest,
        caller_pid: u32,
    ) -> ControlResult {
        request.check().map_err(ControlError::bad_request)?;
        let own_ids = RecordingIds::new(request.correlation_id.as_deref())?;
        let header = trace_header(&request, &own_ids)?;
        let recording = RecordingRequest {
            id: own_ids.id.clone(),
            correlation_id: own_ids.correlation_id,
            scope: self.resolve_scope(request.select, caller_pid).await?,
            plan: RecordingPlan::Trace(header.clone()),
        };
        let info = self.open_recording(RecordingKind::Trace, recording).await?;
        ok_json(&RecordingOpened::new(own_ids.id, info, Some(&header)))
    }

    pub(super) async fn finish_trace(&self, id: &str, request: FinishRequest) -> ControlResult {
        let query = Query::FinishTrace { id: text::label(id.as_bytes()) };
        let Answer::FinishedTrace(finished) =
            self.ask_engine(query, RecordingKind::Trace, id).await?
        else {
            return Err(ControlError::engine_stuck());
        };
        self.recordings_changed.notify_waiters();
        let findings = self.diagnose(&finished.info).await.map(|diagnosis| diagnosis.findings);
        let trace = Trace::new(*finished, request.status, findings);
        let Some(exporter) = self.traces.as_ref().filter(|_| !request.skip_export) else {
            return ok_json(&trace);
        };
        match exporter.send(trace.clone()).await {
            Ok(exported) => ok_json(&exported),
            Err(error) => ok_json(&Trace { export_error: Some(error.to_string()), ..trace }),
        }
    }

    pub(super) async fn list_traces(&self) -> ControlResult {
        let Some(Answer::OpenTraces(traces)) = self.engine.ask(Query::ListTraces).await else {
            return Err(ControlError::engine_stuck());
        };
        let rows = traces.into_iter().map(|(header, info)| OpenTraceRow::new(header, info));
        ok_json(&rows.collect::<Vec<_>>())
    }
}
