//! Converts finished jobs and incidents to OTLP log records. docs/reference/exports.md has their attributes.

use std::time::Duration;

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use prost::Message as _;
use serde_json::{Value, json};
use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::{EndingKind, JOB_RECORD_VERSION, JobRecord};
use warpwatch_model::units;

use super::resource::{any_value, resource, scope};

/// Receivers take 4 MiB by default, and JSON is larger than protobuf.
const MAX_REQUEST_BYTES: usize = 1 << 20;
const INCIDENT_VERSION: u32 = 1;

pub enum LogEvent {
    JobEnded(Box<JobRecord>),
    Incident(Box<Incident>),
}

/// One request, with as many of the events that were offered as fit into it.
pub struct LogBatch {
    pub(super) request: ExportLogsServiceRequest,
    pub records: usize,
}

impl LogBatch {
    /// Takes no event from the iterator that it does not use. `now` is the Unix time.
    pub fn new(hostname: &str, events: impl Iterator<Item = LogEvent>, now: Duration) -> Self {
        let (mut log_records, mut bytes) = (Vec::new(), 0);
        for event in events {
            let record = match event {
                LogEvent::JobEnded(job) => job_record(&job),
                LogEvent::Incident(incident) => incident_record(*incident),
            };
            bytes += record.encoded_len();
            log_records
                .push(LogRecord { observed_time_unix_nano: now.as_nanos() as u64, ..record });
            if bytes >= MAX_REQUEST_BYTES {
                break;
            }
        }
        let records = log_records.len();
        let scope_logs =
            vec![ScopeLogs { scope: Some(scope()), log_records, ..Default::default() }];
        let logs =
            ResourceLogs { resource: Some(resource(hostname)), scope_logs, ..Default::default() };
        Self { request: ExportLogsServiceRequest { resource_logs: vec![logs] }, records }
    }
}

fn job_record(job: &JobRecord) -> LogRecord {
    let ending = job.ending.clone().unwrap_or_default();
    let severity = match ending.kind {
        EndingKind::Completed | EndingKind::Released | EndingKind::Unknown => SeverityNumber::Info,
        _ => SeverityNumber::Warn,
    };
    let sums = json!({
        "version": JOB_RECORD_VERSION,
        "job_kind": job.key.kind,
        "job_name": job.key.name,
        "ending": ending.kind,
        "exit_code": ending.exit_code,
        "signal": ending.signal,
        "gpus": job.gpus.len(),
        "held_gpu_seconds": job.held_gpu_seconds(),
        "busy_gpu_seconds": job.busy_gpu_seconds(),
        "energy_joules": job.energy_joules(),
        "is_estimate": job.is_estimate(),
        "steps": job.steps.and_then(|steps| steps.known_count()),
        "observed_ratio": job.observed_ratio(),
    });
    let title = job.workload.title().unwrap_or_else(|| format!("process group {}", job.key.name));
    let user = job.owner.user.as_ref().map(|user| format!(" of {user}")).unwrap_or_default();
    let busy = job.busy_gpu_seconds().map(|busy| format!(", {busy:.1} of them busy"));
    let body = format!(
        "{title}{user} ended ({}) after {}, and held {:.1} GPU-seconds{}",
        <&str>::from(ending.kind).replace('_', " "),
        units::age(job.duration_seconds()),
        job.held_gpu_seconds(),
        busy.unwrap_or_default(),
    );
    let document = serde_json::to_value(job).unwrap_or_default();
    LogRecord {
        time_unix_nano: (job.last_timestamp_seconds() * 1e9) as u64,
        ..log_record("warpwatch.job.ended", severity, body, &document, &sums)
    }
}

fn incident_record(mut incident: Incident) -> LogRecord {
    // Stacks show tenants' code, and the agent cannot know who may read these logs.
    incident.waited_for.iter_mut().chain(&mut incident.waiting).for_each(|rank| rank.stack = None);
    let document = serde_json::to_value(&incident).unwrap_or_default();
    let more = json!({
        "version": INCIDENT_VERSION,
        "job_kind": incident.job.as_ref().map(|job| job.kind),
        "job_name": incident.job.as_ref().map(|job| &job.name),
        "error": incident.error.as_ref().map(|error| &error.name),
    });
    LogRecord {
        time_unix_nano: (incident.timestamp_seconds * 1e9) as u64,
        ..log_record(
            "warpwatch.incident",
            SeverityNumber::Error,
            incident.summary,
            &document,
            &more,
        )
    }
}

/// The attributes are the plain values of the document, of its labels and of `more`, and the whole
/// document as text, which every backend can store.
fn log_record(
    name: &str,
    severity: SeverityNumber,
    body: String,
    document: &Value,
    more: &Value,
) -> LogRecord {
    // Backends that are older than the field for the event's name read it from an attribute.
    let standard = json!({ "event.name": name, "log.record.uid": document["id"], "record": document.to_string() });
    let objects = [document, &document["labels"], more, &standard];
    let plain =
        objects.into_iter().filter_map(Value::as_object).flatten().filter(|(key, value)| {
            let is_for_the_agent = matches!(key.as_str(), "fold_key" | "is_final" | "summary");
            !is_for_the_agent
                && matches!(value, Value::Bool(_) | Value::Number(_) | Value::String(_))
        });
    let attribute = |(key, value): (&String, _)| KeyValue {
        key: key.clone(),
        value: Some(any_value(value)),
        ..KeyValue::default()
    };
    LogRecord {
        event_name: name.to_owned(),
        severity_number: severity.into(),
        severity_text: severity.as_str_name().trim_start_matches("SEVERITY_NUMBER_").to_owned(),
        body: Some(any_value(&body.into())),
        attributes: plain.map(attribute).collect(),
        ..LogRecord::default()
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;

    use super::*;

    fn attribute(record: &LogRecord, key: &str) -> Option<Any> {
        let mut found = record.attributes.iter().filter(|attribute| attribute.key == key);
        let first = found.next()?;
        assert!(found.next().is_none(), "{key} is there twice");
        first.value.clone()?.value
    }

    fn job() -> JobRecord {
        serde_json::from_value(json!({
            "id": "a1", "labels": {"slurm_job": "7"}, "user": "user1", "uid": 1001, "launches": 3,
            "start_timestamp_seconds": 100.0, "end_timestamp_seconds": 102.0,
            "gpus": [{"held_seconds": 2.0}, {"held_seconds": 2.0}],
            "ending": {"kind": "out_of_memory", "exit_code": 1},
        }))
        .unwrap()
    }

    #[test]
    fn a_job_has_typed_attributes_and_lacks_those_that_are_unknown() {
        let record = job_record(&job());
        assert_eq!((&*record.severity_text, record.time_unix_nano), ("WARN", 102_000_000_000));
        for (key, value) in [
            ("log.record.uid", Some(Any::StringValue("a1".into()))),
            ("slurm_job", Some(Any::StringValue("7".into()))),
            ("ending", Some(Any::StringValue("out_of_memory".into()))),
            ("held_gpu_seconds", Some(Any::DoubleValue(4.0))),
            ("launches", Some(Any::IntValue(3))),
            ("gpus", Some(Any::IntValue(2))),
            ("energy_joules", None),
            ("account", None),
            ("steps", None),
        ] {
            assert_eq!(attribute(&record, key), value, "{key}");
        }
        let Some(Any::StringValue(whole)) = attribute(&record, "record") else { panic!() };
        assert_eq!(serde_json::from_str::<JobRecord>(&whole).unwrap(), job());
    }

    #[test]
    fn a_hang_goes_out_without_its_stacks() {
        let rank = warpwatch_model::incident::HungRank {
            pid: 4711,
            stack: Some(Default::default()),
            ..Default::default()
        };
        let hang =
            Incident { waited_for: vec![rank.clone()], waiting: vec![rank], ..Default::default() };
        assert!(serde_json::to_string(&hang).unwrap().contains("stack"));
        let sent = format!("{:?}", incident_record(hang));
        assert!(sent.contains("4711") && !sent.contains("stack"), "{sent}");
    }

    #[test]
    fn a_full_request_leaves_the_other_events_where_they_are() {
        let mut events = (0..5000).map(|_| LogEvent::JobEnded(Box::new(job())));
        let batch = LogBatch::new("node", &mut events, Duration::ZERO);
        assert!(batch.request.encoded_len() < 2 * MAX_REQUEST_BYTES);
        assert_eq!(batch.records + events.count(), 5000);
    }
}
