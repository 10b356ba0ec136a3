//! Sends finished traces.

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{self as otlp, ResourceSpans, ScopeSpans};
use serde_json::Value;
use tokio::sync::oneshot;

use super::convert::origin;
use super::{Sender, Settings};
use crate::engine::recorder::TraceEnd;
use crate::engine::{Delivered, Export, Input};
use crate::pipeline::Inbox;
use crate::trace::ids::unhex;
use crate::trace::{Span, Status, Trace};

const EXPORTER: &str = "otlp_traces";
const SPANS_PER_REQUEST: usize = 512;
const RETRY_LIMIT: Duration = Duration::from_secs(10);
/// As many as can be open, and so expire, at once.
const QUEUE_CAPACITY: usize = 32;

fn any(value: &Value) -> AnyValue {
    use any_value::Value as Any;
    let value = match value {
        Value::Bool(flag) => Some(Any::BoolValue(*flag)),
        Value::Number(number) => {
            number.as_i64().map(Any::IntValue).or(number.as_f64().map(Any::DoubleValue))
        }
        Value::Array(all) => {
            Some(Any::ArrayValue(ArrayValue { values: all.iter().map(any).collect() }))
        }
        other => other.as_str().map(|text| Any::StringValue(text.to_owned())),
    };
    AnyValue { value }
}

fn span(trace: &Trace, span: &Span) -> otlp::Span {
    let attribute = |(key, value): (&String, _)| KeyValue {
        key: key.clone(),
        value: Some(any(value)),
        ..KeyValue::default()
    };
    let code = match &span.error {
        Some(_) => StatusCode::Error,
        None if span.span_id == trace.id && trace.status == Status::Ok => StatusCode::Ok,
        None => StatusCode::Unset,
    };
    otlp::Span {
        trace_id: unhex(&trace.trace_id),
        span_id: unhex(&span.span_id),
        parent_span_id: unhex(span.parent_span_id.as_deref().unwrap_or_default()),
        name: span.name.clone(),
        kind: otlp::span::SpanKind::Internal.into(),
        start_time_unix_nano: span.start_unix_ns,
        end_time_unix_nano: span.end_unix_ns,
        attributes: span.attributes.iter().map(attribute).collect(),
        status: Some(otlp::Status {
            message: span.error.clone().unwrap_or_default(),
            code: code.into(),
        }),
        ..Default::default()
    }
}

/// Notes in the trace how that went.
pub fn send_trace(sender: &mut Sender, trace: &mut Trace) {
    let requests = trace.spans.chunks(SPANS_PER_REQUEST).map(|spans| {
        let (resource, scope) = origin(&trace.hostname);
        let spans = spans.iter().map(|one| span(trace, one)).collect();
        let scope_spans = vec![ScopeSpans { scope: Some(scope), spans, ..Default::default() }];
        Request {
            resource_spans: vec![ResourceSpans {
                resource: Some(resource),
                scope_spans,
                ..Default::default()
            }],
        }
    });
    let endpoint = sender.shown_endpoint();
    match sender.send(requests, RETRY_LIMIT, |_| {}) {
        Ok(()) => trace.exported_to = Some(endpoint),
        Err(error) => trace.export_error = Some(format!("cannot export to {endpoint}: {error:#}")),
    }
}

enum Job {
    Abandoned(Box<TraceEnd>),
    Finished(Box<Trace>, oneshot::Sender<Trace>),
}

#[derive(Clone)]
pub struct TraceExporter(SyncSender<Job>);

impl TraceExporter {
    pub fn start(settings: Settings, inbox: Inbox) -> io::Result<Self> {
        let (mut sender, (jobs, queue)) = (Sender::new(settings)?, sync_channel(QUEUE_CAPACITY));
        let run = move || {
            for job in queue {
                let (mut trace, reply) = match job {
                    Job::Abandoned(end) => (Trace::new(*end, Status::Expired), None),
                    Job::Finished(trace, reply) => (*trace, Some(reply)),
                };
                let began = Instant::now();
                send_trace(&mut sender, &mut trace);
                trace
                    .export_error
                    .as_ref()
                    .inspect(|error| log::warn!("the trace {}: {error}", trace.id));
                let size =
                    Delivered { families: 1, series: trace.spans.len(), took: began.elapsed() };
                let (endpoint, delivered) =
                    (sender.shown_endpoint(), trace.exported_to.as_ref().map(|_| size));
                inbox.send(Input::Export(Export { exporter: EXPORTER, endpoint, delivered }));
                if let Some(reply) = reply {
                    let _ = reply.send(trace);
                }
            }
        };
        std::thread::Builder::new().name("otlp-traces".into()).spawn(run)?;
        Ok(Self(jobs))
    }

    pub fn send_abandoned(&self, end: TraceEnd) {
        if self.0.try_send(Job::Abandoned(Box::new(end))).is_err() {
            log::warn!("an expired trace is not exported: too many are waiting");
        }
    }

    /// Returns the trace with a note of how that went.
    pub async fn send(&self, trace: Trace) -> Result<Trace> {
        let (reply, answer) = oneshot::channel();
        self.0
            .try_send(Job::Finished(Box::new(trace), reply))
            .ok()
            .context("too many traces are waiting to be exported")?;
        tokio::time::timeout(4 * RETRY_LIMIT, answer)
            .await
            .context("its export is still under way")?
            .map_err(Into::into)
    }
}
