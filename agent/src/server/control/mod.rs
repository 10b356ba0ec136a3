//! Serves the control socket, which only root may use. docs/reference/routes.md lists its routes.

mod history;
mod pausing;
mod profiles;
mod ranks;
mod recordings;
mod request;
mod root_watcher;
mod stacks;
mod traces;

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use warpwatch_export::Format;
use warpwatch_host::Tenants;
use warpwatch_model::capture::ProfileEnding;
use warpwatch_model::control::SETTLE_LIMIT;
use warpwatch_model::stack::StackMode;
use warpwatch_runtime::pause::Pause;
use warpwatch_stacks::StackReader;
use warpwatch_store::HistoryHandle;

use self::request::{ControlError, ControlResult, ok_json, read_body, read_json};
use super::connection::{ConnectionLimits, serve_connection};
use super::host_reports::HostReporter;
use super::pages::{PageKind, PageRenderer};
use super::recent::RecentReader;
use super::response::Response;
use super::unix_socket::{ListeningSocket, SocketPeer};
use crate::engine_handle::EngineHandle;
use crate::trace_export::TraceQueue;

const MAX_CONNECTIONS: usize = 64;
const LIMITS: ConnectionLimits = ConnectionLimits::for_unix_socket(SETTLE_LIMIT);

#[derive(Clone)]
pub struct ControlServer {
    pub engine: EngineHandle,
    pub pages: PageRenderer,
    pub pause: Pause,
    pub tenants: Arc<Tenants>,
    /// Finished traces are exported through this. It is `None` if the agent exports none.
    pub traces: Option<TraceQueue>,
    pub stack_reader: StackReader,
    pub stack_mode: StackMode,
    pub reporter: HostReporter,
    pub history: HistoryHandle,
    pub recent: RecentReader,
    /// This is notified when a request has opened or closed a profile or a trace.
    pub recordings_changed: Arc<Notify>,
}

impl ControlServer {
    pub(super) async fn serve(&self, socket: &ListeningSocket) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            let (stream, peer) = socket.accept().await;
            let server = self.clone();
            connections.spawn(async move {
                let respond = |request| async {
                    server.route(request, peer).await.unwrap_or_else(ControlError::into_response)
                };
                serve_connection(stream, LIMITS, respond).await;
            });
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
        }
    }

    async fn route(&self, request: Request<Incoming>, peer: SocketPeer) -> ControlResult {
        // The agent's own user is let in too, since it could stop the agent with a signal anyway.
        if ![0, rustix::process::geteuid().as_raw()].contains(&peer.user) {
            return Err(ControlError::new(StatusCode::FORBIDDEN, "only root may do that"));
        }
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy();
        let parts: Vec<_> = path.split('/').skip(1).map(decode).collect();
        match (method.as_str(), &parts.iter().map(|part| &**part).collect::<Vec<_>>()[..]) {
            ("GET", ["metrics"]) => self.page(Format::Prometheus).await,
            ("GET", ["api", "v1", "health"]) => self.page(Format::Health).await,
            ("GET", ["api", "v1", "overview"]) => self.page(Format::Overview).await,
            ("GET", ["api", "v1", "ranks"]) => {
                let answer = self.reporter.with_report(|report| ok_json(&report)).await;
                answer.ok_or_else(ControlError::engine_stuck)?
            }
            ("GET", ["api", "v1", "recent"]) => Ok(self.recent.respond(true).await),
            ("GET", ["api", "v1", "snapshot"]) => self.page(Format::Json).await,
            ("GET", ["v1", "otlp.json"]) => self.page(Format::OtlpJson).await,
            ("GET", ["v1", "otlp.pb"]) => self.page(Format::OtlpProtobuf).await,
            ("POST", ["v1", "incidents"]) => self.incidents(read_json(request).await?).await,
            ("POST", ["v1", "jobs"]) => self.jobs(read_json(request).await?).await,
            ("POST", ["v1", "jobs", "sums"]) => self.job_sums(read_json(request).await?).await,
            ("POST", ["v1", "pause"]) => self.pause(read_json(request).await?).await,
            ("POST", ["v1", "resume"]) => self.resume().await,
            ("POST", ["v1", "profiles"]) => {
                self.start_profile(&read_body(request).await?, peer.pid).await
            }
            ("POST", ["v1", "profiles", id, "read"]) => {
                self.read_profile(id, ProfileEnding::IfDue).await
            }
            ("POST", ["v1", "profiles", id, "stop"]) => {
                self.read_profile(id, ProfileEnding::Now).await
            }
            ("POST", ["v1", "ranks"]) => self.ranks(read_json(request).await?).await,
            ("POST", ["v1", "stacks"]) => self.stacks(read_json(request).await?).await,
            ("GET", ["v1", "traces"]) => self.list_traces().await,
            ("POST", ["v1", "traces"]) => {
                self.start_trace(read_json(request).await?, peer.pid).await
            }
            ("POST", ["v1", "traces", id, "finish"]) => {
                self.finish_trace(id, read_json(request).await?).await
            }
            _ => Err(ControlError::new(
                StatusCode::NOT_FOUND,
                format!("this agent has no route {method} {path}"),
            )),
        }
    }

    async fn page(&self, format: Format) -> ControlResult {
        let page = self.pages.get(PageKind { format, gzip: false }, Default::default()).await;
        Ok(Response::new(page.ok_or_else(ControlError::engine_stuck)?.into()))
    }
}
