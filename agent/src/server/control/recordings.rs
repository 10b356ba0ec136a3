//! The routes of profiles and traces. None takes a path: the command writes the files.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::{Answer, Control, Refused, duration, ok};
use crate::capture::{Reading, Sample, Selector, Setting, Subject};
use crate::engine::Engine;
use crate::engine::recorder::{
    Ending, MAX_FAMILY, Opening, Plan, ProfilePlan, Refusal, Root, Scope,
};
use crate::host::{self, ProcessInfo};
use crate::pipeline::InFlight;
use crate::server::response::Response;
use crate::trace::{Header, Status, Trace, ids};
use crate::{text, units};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_TAGS: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProfileOrder {
    /// The command's. A profile's parts are in a form that only the same version reads.
    pub version: String,
    pub select: Selector,
    pub correlation_id: Option<String>,
    pub seconds: Option<f64>,
    pub max_events: u64,
    pub memory: bool,
    pub devices: bool,
    pub cpu: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TraceOrder {
    pub name: String,
    pub select: Selector,
    pub correlation_id: Option<String>,
    pub traceparent: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub timeout_seconds: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FinishOrder {
    pub status: Status,
    /// For a client that exports the trace itself.
    pub skip_export: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub id: String,
    pub correlation_id: String,
    pub trace_id: Option<String>,
    /// For the operation's children.
    pub traceparent: Option<String>,
    /// How many GPU processes match so far.
    pub processes: usize,
    pub caveats: BTreeSet<String>,
}

impl Opened {
    fn new(id: String, setting: Setting, header: Option<&Header>) -> Self {
        Self {
            traceparent: header
                .map(|header| format!("00-{}-{id}-{}", header.trace_id, header.flags)),
            trace_id: header.map(|header| header.trace_id.clone()),
            id,
            correlation_id: setting.correlation_id,
            processes: setting.processes.len(),
            caveats: setting.caveats,
        }
    }
}

fn explain(refusal: Refusal, kind: &str, id: &str) -> Refused {
    let id = text::label(id.as_bytes());
    match refusal {
        Refusal::TooMany(limit) => Refused(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{limit} {kind}s are open, which is the limit"),
        ),
        Refusal::Unknown => Refused(
            StatusCode::NOT_FOUND,
            format!(
                "no {kind} {id} is open: it was finished, was never started, or the agent has restarted"
            ),
        ),
        Refusal::Expired => {
            Refused(StatusCode::GONE, format!("the {kind} {id} was abandoned, and has expired"))
        }
        Refusal::Ambiguous => Refused(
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

/// A new id, and the correlation id, which is that unless one is given.
fn identify(correlation_id: Option<&str>) -> Result<(String, String), Refused> {
    let id = ids::random_id()
        .map_err(|error| Refused(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let correlation_id = word("a correlation id", correlation_id.unwrap_or(&id))?;
    Ok((id, correlation_id))
}

impl Control {
    async fn visit<T: Send + 'static>(
        &self,
        id: &str,
        visit: impl FnOnce(&mut Engine, &str, InFlight) -> T + Send + 'static,
    ) -> Result<T, Refused> {
        let id = text::label(id.as_bytes());
        self.inbox
            .visit(move |engine, in_flight| visit(engine, &id, in_flight))
            .await
            .ok_or_else(Refused::stuck)
    }

    async fn scope(&self, selector: Selector, caller: u32) -> Result<Scope, Refused> {
        let Some(pid) = Some(caller).filter(|_| selector.caller).or(selector.pid) else {
            return Ok(Scope { selector, root: None });
        };
        if pid == 0 {
            return Err(Refused::bad(
                "the agent cannot see this process: it is in another pid namespace",
            ));
        }
        let tenants = self.tenants.clone();
        let look_up = move || {
            let ProcessInfo { id, workload, .. } = ProcessInfo::read(pid, &tenants)?;
            Some(Root { family: id.family(MAX_FAMILY), workload, user: id.user() })
        };
        match tokio::task::spawn_blocking(look_up).await {
            Ok(root @ Some(_)) => Ok(Scope { selector, root }),
            _ => Err(Refused(StatusCode::NOT_FOUND, format!("there is no process {pid}"))),
        }
    }

    /// Returns once every call from now on is seen.
    async fn open(&self, kind: &str, opening: Opening) -> Result<Setting, Refused> {
        let id = opening.id.clone();
        let refused = |refusal| explain(refusal, kind, &id);
        self.visit(&id, |engine, _, _| engine.open_recording(opening)).await?.map_err(refused)?;
        loop {
            let begun = self
                .visit(&id, |engine, id, _| engine.recording_so_far(id))
                .await?
                .map_err(refused)?;
            sleep(Engine::SETTLING).await;
            if let Some(setting) = begun {
                log::info!("the {kind} {id} has begun");
                return Ok(setting);
            }
        }
    }

    pub(super) async fn start_profile(&self, order: ProfileOrder, caller: u32) -> Answer {
        let ProfileOrder { max_events, memory, devices, cpu, .. } = order;
        let own = env!("CARGO_PKG_VERSION");
        if order.version != own {
            return Err(Refused::bad(format!(
                "the agent is version {own}, and profiles need a command of the same"
            )));
        }
        let (id, correlation_id) = identify(order.correlation_id.as_deref())?;
        let plan = Plan::Profile(ProfilePlan {
            duration: duration("seconds", order.seconds)?,
            max_events,
            memory,
            devices,
            cpu,
        });
        let opening = Opening {
            id: id.clone(),
            correlation_id,
            scope: self.scope(order.select, caller).await?,
            plan,
        };
        ok(&Opened::new(id, self.open("profile", opening).await?, None))
    }

    pub(super) async fn read_profile(&self, id: &str, stop: bool) -> Answer {
        let ending = if stop { Ending::Now } else { Ending::IfDue };
        let read = move |engine: &mut Engine, id: &str, in_flight: InFlight| {
            (engine.profiled_processes(id), engine.read_profile(id, ending, in_flight))
        };
        let (processes, part) = self.visit(id, read).await?;
        let mut part = part.map_err(|refusal| explain(refusal, "profile", id))?;
        let encode = move || {
            let time_ns = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
            for (id, (seconds, bytes)) in
                processes.into_iter().filter_map(|id| Some((id, host::process_load(id)?)))
            {
                let sample = |(reading, value)| Sample {
                    time_ns,
                    subject: Subject::Process(id.pid),
                    reading,
                    value,
                };
                part.samples.extend(
                    [(Reading::CpuTime, seconds), (Reading::HostMemory, bytes as f64)].map(sample),
                );
            }
            postcard::to_stdvec(&part).ok()
        };
        let bytes = tokio::task::spawn_blocking(encode).await.ok().flatten();
        Ok(Response::new(bytes.ok_or_else(Refused::stuck)?.into()))
    }

    pub(super) async fn start_trace(&self, order: TraceOrder, caller: u32) -> Answer {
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
        let header = Header {
            id: id.clone(),
            trace_id: trace_id.map_or_else(|| ids::trace_id_of(&correlation_id), str::to_owned),
            parent_span_id: parent_span_id.map(str::to_owned),
            flags: flags.unwrap_or("01").to_owned(),
            name: word("a trace's name", &order.name)?,
            tags: tags.collect::<Result<_, _>>()?,
            timeout: duration("timeout_seconds", order.timeout_seconds)?.unwrap_or(DEFAULT_TIMEOUT),
        };
        let (scope, plan) = (self.scope(order.select, caller).await?, Plan::Trace(header.clone()));
        let setting =
            self.open("trace", Opening { id: id.clone(), correlation_id, scope, plan }).await?;
        ok(&Opened::new(id, setting, Some(&header)))
    }

    pub(super) async fn finish_trace(&self, id: &str, order: FinishOrder) -> Answer {
        let end =
            self.visit(id, |engine, id, in_flight| engine.finish_trace(id, &in_flight())).await?;
        let trace = Trace::new(end.map_err(|refusal| explain(refusal, "trace", id))?, order.status);
        let Some(exporter) = self.traces.as_ref().filter(|_| !order.skip_export) else {
            return ok(&trace);
        };
        let sent = exporter.send(trace.clone()).await;
        ok(&sent.unwrap_or_else(|error| Trace { export_error: Some(format!("{error}")), ..trace }))
    }

    pub(super) async fn list_traces(&self) -> Answer {
        let traces = self.visit("", |engine, _, _| engine.open_traces()).await?;
        let rows = traces.into_iter().map(|(header, setting)| {
            json!({
                "id": header.id,
                "name": header.name,
                "trace_id": header.trace_id,
                "correlation_id": setting.correlation_id,
                "start_timestamp_seconds": units::seconds(setting.start_ns),
            })
        });
        ok(&rows.collect::<Vec<_>>())
    }
}
