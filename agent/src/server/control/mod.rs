//! The control socket's routes. docs/configuration.md lists them.

mod pausing;
mod recordings;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt as _, Limited};
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::task::JoinSet;
use warpwatch_model::control::SETTLE_LIMIT;
use warpwatch_runtime::pause::Pause;

use super::pages::{Form, Pages};
use super::response::{self, Response, STUCK};
use super::sockets::{Socket, converse};
use crate::engine_handle::EngineHandle;
use crate::trace_export::TraceQueue;
use warpwatch_export::Format;
use warpwatch_host::Tenants;

const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_CONNECTIONS: usize = 64;

#[derive(Clone)]
pub struct Control {
    pub engine: EngineHandle,
    pub pages: Pages,
    pub pause: Pause,
    pub tenants: Arc<Tenants>,
    pub traces: Option<TraceQueue>,
}

struct Refused(StatusCode, String);

type Handled = Result<Response, Refused>;

impl Refused {
    fn bad(cause: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }

    fn stuck() -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, STUCK.to_owned())
    }
}

fn ok(body: &impl serde::Serialize) -> Handled {
    Ok(response::json(StatusCode::OK, body))
}

fn duration(field: &str, seconds: Option<f64>) -> Result<Option<Duration>, Refused> {
    let valid = |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds < 1e9);
    let refusal = || Refused::bad(format!("{field} has to be a number of seconds from 0"));
    seconds.map(|seconds| valid(seconds).ok_or_else(refusal)).transpose()
}

/// An empty body is an empty object.
async fn body<T: DeserializeOwned>(request: Request<Incoming>) -> Result<T, Refused> {
    let bytes = Limited::new(request.into_body(), MAX_BODY_BYTES)
        .collect()
        .await
        .map_err(Refused::bad)?
        .to_bytes();
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }).map_err(Refused::bad)
}

impl Control {
    pub(super) async fn serve(&self, socket: &Socket) -> Infallible {
        let mut conversations = JoinSet::new();
        loop {
            let (control, (stream, user, pid)) = (self.clone(), socket.accept().await);
            conversations.spawn(async move {
                let respond = |request| async {
                    let answer = control.route(request, user, pid).await;
                    answer.unwrap_or_else(|Refused(status, error)| {
                        response::json(status, &json!({ "error": error }))
                    })
                };
                converse(stream, SETTLE_LIMIT, respond).await;
            });
            while conversations.try_join_next().is_some() {}
            if conversations.len() >= MAX_CONNECTIONS {
                conversations.join_next().await;
            }
        }
    }

    async fn route(&self, request: Request<Incoming>, user: u32, pid: u32) -> Handled {
        // The agent's own user could stop it with a signal anyway.
        if ![0, rustix::process::geteuid().as_raw()].contains(&user) {
            return Err(Refused(StatusCode::FORBIDDEN, "only root may do that".to_owned()));
        }
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy();
        let parts: Vec<_> = path.split('/').skip(1).map(decode).collect();
        match (method.as_str(), &parts.iter().map(|part| &**part).collect::<Vec<_>>()[..]) {
            ("GET", ["metrics"]) => self.page(Format::Prometheus).await,
            ("GET", ["api", "v1", "health"]) => self.page(Format::Health).await,
            ("GET", ["api", "v1", "overview"]) => self.page(Format::Overview).await,
            ("GET", ["api", "v1", "snapshot"]) => self.page(Format::Json).await,
            ("GET", ["v1", "otlp.json"]) => self.page(Format::OtlpJson).await,
            ("GET", ["v1", "otlp.pb"]) => self.page(Format::OtlpProtobuf).await,
            ("POST", ["v1", "pause"]) => self.pause(body(request).await?).await,
            ("POST", ["v1", "resume"]) => self.resume().await,
            ("POST", ["v1", "profiles"]) => self.start_profile(body(request).await?, pid).await,
            ("POST", ["v1", "profiles", id, action @ ("read" | "stop")]) => {
                self.read_profile(id, *action == "stop").await
            }
            ("GET", ["v1", "traces"]) => self.list_traces().await,
            ("POST", ["v1", "traces"]) => self.start_trace(body(request).await?, pid).await,
            ("POST", ["v1", "traces", id, "finish"]) => {
                self.finish_trace(id, body(request).await?).await
            }
            _ => Err(Refused(
                StatusCode::NOT_FOUND,
                format!("this agent has no route {method} {path}"),
            )),
        }
    }

    async fn page(&self, format: Format) -> Handled {
        let page = self.pages.get(Form { format, gzip: false }, Default::default()).await;
        Ok(Response::new(page.ok_or_else(Refused::stuck)?.into()))
    }
}
