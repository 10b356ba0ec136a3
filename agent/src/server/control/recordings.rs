//! The routes of profiles and traces. None takes a path: the command writes the files.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::json;
use tokio::time::sleep;
use warpwatch_model::capture::{
    MAX_DESCENDANTS, ProfileEnding, ProfilePlan, RecordingError, RecordingInfo, RecordingPlan,
    RecordingRequest, RecordingScope, RootProcess, SETTLING_TIME, Sample, SampleKind,
    SampleSubject, Selector, TraceHeader,
};
use warpwatch_model::control::{FinishRequest, ProfileRequest, RecordingOpened, TraceRequest};
use warpwatch_model::messages::{Answer, Query};
use warpwatch_model::process::ProcessInfo;
use warpwatch_model::{text, units};

use super::{Control, Handled, Refused, duration, ok};
use crate::server::response::Response;
use warpwatch_analysis::trace::{Trace, ids};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_TAGS: usize = 64;

fn explain(refusal: RecordingError, kind: &str, id: &str) -> Refused {
    let id = text::label(id.as_bytes());
    match refusal {
        RecordingError::TooMany(limit) => Refused(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{limit} {kind}s are open, which is the limit"),
        ),
        RecordingError::Unknown => Refused(
            StatusCode::NOT_FOUND,
            format!(
                "no {kind} {id} is open: it was finished, was never started, or the agent has restarted"
            ),
        ),
        RecordingError::Expired => {
            Refused(StatusCode::GONE, format!("the {kind} {id} was abandoned, and has expired"))
        }
        RecordingError::Ambiguous => Refused(
            StatusCode::CONFLICT,
            format!("several {kind}s have the id {id}; give the one that its start printed"),
        ),
    }
}

/// Printable, and not cut: two ids that differ have to stay apart.
fn word(field: &str, value: &str) -> Result<String, Refused> {
    if value.is_empty() || value.len() > text::MAX_LABEL_BYTES {
        return Err(Refused::bad(format!("{field} has to have 1 to 256 bytes")));
    }
    Ok(text::label(value.as_bytes()))
}

/// An id that is fit for a span.
fn random_id() -> std::io::Result<String> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(ids::hex(&bytes))
}

/// A new id, and the correlation id, which is that unless one is given.
fn identify(correlation_id: Option<&str>) -> Result<(String, String), Refused> {
    let id = random_id()
        .map_err(|error| Refused(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let correlation_id = word("a correlation id", correlation_id.unwrap_or(&id))?;
    Ok((id, correlation_id))
}

impl Control {
    /// `kind` and `id` name the recording in a refusal.
    async fn ask(&self, query: Query, kind: &str, id: &str) -> Result<Answer, Refused> {
        match self.engine.ask(query).await.ok_or_else(Refused::stuck)? {
            Answer::Refused(error) => Err(explain(error, kind, id)),
            answer => Ok(answer),
        }
    }

    async fn scope(&self, selector: Selector, caller: u32) -> Result<RecordingScope, Refused> {
        let Some(pid) = Some(caller).filter(|_| selector.caller).or(selector.pid) else {
            return Ok(RecordingScope { selector, root: None });
        };
        if pid == 0 {
            return Err(Refused::bad(
                "the agent cannot see this process: it is in another pid namespace",
            ));
        }
        let tenants = self.tenants.clone();
        let look_up = move || {
            let ProcessInfo { id, workload, .. } = warpwatch_host::read_process(pid, &tenants)?;
            Some(RootProcess {
                processes: warpwatch_host::with_descendants(id, MAX_DESCENDANTS),
                workload,
                user: warpwatch_host::user_of(id),
            })
        };
        match tokio::task::spawn_blocking(look_up).await {
            Ok(root @ Some(_)) => Ok(RecordingScope { selector, root }),
            _ => Err(Refused(StatusCode::NOT_FOUND, format!("there is no process {pid}"))),
        }
    }

    /// Returns once every call from now on is seen.
    async fn open(&self, kind: &str, opening: RecordingRequest) -> Result<RecordingInfo, Refused> {
        let id = opening.id.clone();
        self.ask(Query::OpenRecording(Box::new(opening)), kind, &id).await?;
        loop {
            let answer = self.ask(Query::RecordingStart { id: id.clone() }, kind, &id).await?;
            sleep(SETTLING_TIME).await;
            if let Answer::RecordingStart(Some(info)) = answer {
                log::info!("the {kind} {id} has begun");
                return Ok(info);
            }
        }
    }

    pub(super) async fn start_profile(&self, order: ProfileRequest, caller: u32) -> Handled {
        let ProfileRequest { max_events, memory, devices, cpu, .. } = order;
        let own = env!("CARGO_PKG_VERSION");
        if order.version != own {
            return Err(Refused::bad(format!(
                "the agent is version {own}, and profiles need a command of the same"
            )));
        }
        let (id, correlation_id) = identify(order.correlation_id.as_deref())?;
        let plan = RecordingPlan::Profile(ProfilePlan {
            duration: duration("seconds", order.seconds)?,
            max_events,
            memory,
            devices,
            cpu,
        });
        let opening = RecordingRequest {
            id: id.clone(),
            correlation_id,
            scope: self.scope(order.select, caller).await?,
            plan,
        };
        ok(&RecordingOpened::new(id, self.open("profile", opening).await?, None))
    }

    pub(super) async fn read_profile(&self, id: &str, stop: bool) -> Handled {
        let ending = if stop { ProfileEnding::Now } else { ProfileEnding::IfDue };
        let query = Query::ReadProfile { id: text::label(id.as_bytes()), ending };
        let Answer::ProfilePart { mut part, sampled_processes: processes } =
            self.ask(query, "profile", id).await?
        else {
            return Err(Refused::stuck());
        };
        let encode = move || {
            let time_ns = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
            for (id, (seconds, bytes)) in
                processes.into_iter().filter_map(|id| Some((id, warpwatch_host::process_load(id)?)))
            {
                let sample = |(reading, value)| Sample {
                    time_ns,
                    subject: SampleSubject::Process(id.pid),
                    reading,
                    value,
                };
                part.samples.extend(
                    [(SampleKind::CpuTime, seconds), (SampleKind::HostMemory, bytes as f64)]
                        .map(sample),
                );
            }
            postcard::to_stdvec(&part).ok()
        };
        let bytes = tokio::task::spawn_blocking(encode).await.ok().flatten();
        Ok(Response::new(bytes.ok_or_else(Refused::stuck)?.into()))
    }

    pub(super) async fn start_trace(&self, order: TraceRequest, caller: u32) -> Handled {
        let (id, correlation_id) = identify(order.correlation_id.as_deref())?;
        let parent = order.traceparent.as_deref().map(|header| {
            ids::parse_traceparent(header)
                .ok_or_else(|| Refused::bad("traceparent is not in W3C's form"))
        });
        let [trace_id, parent_span_id, flags] =
            parent.transpose()?.map_or([None; 3], |parts| parts.map(Some));
        if order.tags.len() > MAX_TAGS {
            return Err(Refused::bad(format!("a trace can have {MAX_TAGS} tags")));
        }
        let tags = order
            .tags
            .iter()
            .map(|(key, value)| Ok((word("a tag's key", key)?, text::long_name(value.as_bytes()))));
        let header = TraceHeader {
            id: id.clone(),
            trace_id: trace_id.map_or_else(|| ids::trace_id_of(&correlation_id), str::to_owned),
            parent_span_id: parent_span_id.map(str::to_owned),
            flags: flags.unwrap_or("01").to_owned(),
            name: word("a trace's name", &order.name)?,
            tags: tags.collect::<Result<_, _>>()?,
            timeout: duration("timeout_seconds", order.timeout_seconds)?.unwrap_or(DEFAULT_TIMEOUT),
        };
        let (scope, plan) =
            (self.scope(order.select, caller).await?, RecordingPlan::Trace(header.clone()));
        let info = self
            .open("trace", RecordingRequest { id: id.clone(), correlation_id, scope, plan })
            .await?;
        ok(&RecordingOpened::new(id, info, Some(&header)))
    }

    pub(super) async fn finish_trace(&self, id: &str, order: FinishRequest) -> Handled {
        let query = Query::FinishTrace { id: text::label(id.as_bytes()) };
        let Answer::FinishedTrace(finished) = self.ask(query, "trace", id).await? else {
            return Err(Refused::stuck());
        };
        let trace = Trace::new(*finished, order.status);
        let Some(exporter) = self.traces.as_ref().filter(|_| !order.skip_export) else {
            return ok(&trace);
        };
        let sent = exporter.send(trace.clone()).await;
        ok(&sent.unwrap_or_else(|error| Trace { export_error: Some(format!("{error}")), ..trace }))
    }

    pub(super) async fn list_traces(&self) -> Handled {
        let Answer::OpenTraces(traces) = self.ask(Query::ListTraces, "trace", "").await? else {
            return Err(Refused::stuck());
        };
        let rows = traces.into_iter().map(|(header, info)| {
            json!({
                "id": header.id,
                "name": header.name,
                "trace_id": header.trace_id,
                "correlation_id": info.correlation_id,
                "start_timestamp_seconds": units::seconds(info.start_ns),
            })
        });
        ok(&rows.collect::<Vec<_>>())
    }
}
