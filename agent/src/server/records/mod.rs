//! Serves `POST /v1/records`, through which applications report their own GPU work. Any tenant can
//! reach it, so a body is read line by line and is never held whole.

mod lines;
mod sender_limits;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt as _;
use hyper::body::{Body as _, Incoming};
use hyper::{Method, Request, StatusCode, header};
use tokio::net::UnixStream;
use warpwatch_host::Tenants;
use warpwatch_model::control::{RECORDS_ROUTE, RecordsReceipt};
use warpwatch_model::custom_metric::RecordMetric;
use warpwatch_model::messages::Query;
use warpwatch_model::process::ProcfsId;
use warpwatch_model::records::RecordSender;
use warpwatch_model::text;

use self::lines::{OverRate, RecordLineParser};
use self::sender_limits::{SenderLimits, SenderRateLimiter};
use super::connection::{ConnectionLimits, serve_connection};
use super::response::{self, ENGINE_STUCK, Response};
use super::unix_socket::{ListeningSocket, SocketPeer};
use crate::engine_handle::EngineHandle;

const MAX_BODY_BYTES: usize = 4 << 20;
/// At most this much of a refused body is read and thrown away.
const MAX_DISCARDED_BYTES: usize = 4 * MAX_BODY_BYTES;
/// Each request takes these from its sender's rate limiter, besides the tokens for its lines.
const TOKENS_PER_REQUEST: usize = 20;
const LIMITS: ConnectionLimits = ConnectionLimits::for_unix_socket(Duration::from_secs(30));

/// Why a request, or the rest of its body, was not read.
#[derive(Clone, Copy, PartialEq)]
enum Rejection {
    TooLarge,
    OverRate,
    CutShort,
    WrongMethod,
    WrongPath,
    EngineStuck,
}

impl Rejection {
    fn status_and_message(self) -> (StatusCode, &'static str) {
        match self {
            Self::TooLarge => (
                StatusCode::PAYLOAD_TOO_LARGE,
                "the request's body is larger than the limit of 4 MiB",
            ),
            Self::OverRate => (
                StatusCode::TOO_MANY_REQUESTS,
                "this sender is over its rate limit; send the rest in a second",
            ),
            Self::CutShort => (StatusCode::BAD_REQUEST, "the body was cut short"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "records are sent with POST"),
            Self::WrongPath => (StatusCode::NOT_FOUND, "this socket has only POST /v1/records"),
            Self::EngineStuck => (StatusCode::SERVICE_UNAVAILABLE, ENGINE_STUCK),
        }
    }
}

#[derive(Clone)]
pub struct RecordsServer {
    engine: EngineHandle,
    tenants: Arc<Tenants>,
    custom_metrics: &'static [RecordMetric],
    sender_limits: Arc<SenderLimits>,
}

impl RecordsServer {
    pub fn new(
        engine: EngineHandle,
        tenants: Arc<Tenants>,
        custom_metrics: &'static [RecordMetric],
    ) -> Self {
        Self { engine, tenants, custom_metrics, sender_limits: Arc::default() }
    }

    pub(super) async fn serve(&self, socket: &ListeningSocket) -> Infallible {
        loop {
            let (stream, peer) = socket.accept().await;
            let tenants = self.tenants.clone();
            // Senders are looked up one at a time, so that a flood of connections leaves a
            // blocking thread free for scrapes.
            let sender = tokio::task::spawn_blocking(move || identify(peer, &tenants)).await;
            let Ok(Some(sender)) = sender else { continue };
            let Some(limiter) = self.sender_limits.connect(&sender) else {
                refuse_connection(stream);
                continue;
            };
            let server = self.clone();
            tokio::spawn(async move {
                let respond = |request| server.respond(request, &sender, &limiter);
                serve_connection(stream, LIMITS, respond).await;
            });
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        sender: &RecordSender,
        limiter: &SenderRateLimiter,
    ) -> Response {
        let mut parser = RecordLineParser::new(limiter, self.custom_metrics);
        let (head, mut body) = request.into_parts();
        let outcome = match (head.uri.path(), head.method) {
            _ if !limiter.try_acquire(TOKENS_PER_REQUEST, Instant::now()) => {
                Err(Rejection::OverRate)
            }
            (RECORDS_ROUTE, Method::POST) => {
                self.read_records(&mut body, sender, &mut parser).await
            }
            (RECORDS_ROUTE, _) => Err(Rejection::WrongMethod),
            _ => Err(Rejection::WrongPath),
        };
        // The rest of the body is read, because a client that is cut off while it sends would
        // never read the answer.
        let mut discarded = 0;
        while let Some(Ok(frame)) = body.frame().await
            && discarded < MAX_DISCARDED_BYTES
        {
            discarded += frame.data_ref().map_or(0, |bytes| bytes.len());
        }
        let mut receipt = parser.receipt;
        if receipt.refused > 0 {
            self.engine.ask(Query::CountRefusedRecords(receipt.refused)).await;
        }
        let status = match outcome {
            Ok(()) if receipt.refused == 0 => StatusCode::OK,
            Ok(()) => StatusCode::BAD_REQUEST,
            Err(rejection) => {
                let (status, message) = rejection.status_and_message();
                receipt.error = Some(message.to_owned());
                status
            }
        };
        let response = response::json(status, &receipt);
        if outcome == Err(Rejection::OverRate) {
            response::with_header(response, header::RETRY_AFTER, "1")
        } else {
            response
        }
    }

    /// Hands the records of each frame of the body to the engine before it reads the next frame.
    async fn read_records(
        &self,
        body: &mut Incoming,
        sender: &RecordSender,
        parser: &mut RecordLineParser<'_>,
    ) -> Result<(), Rejection> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(Rejection::TooLarge);
        }
        let mut size = 0;
        loop {
            let frame = body.frame().await.transpose().map_err(|_| Rejection::CutShort)?;
            let bytes = frame.and_then(|frame| frame.into_data().ok());
            size += bytes.as_ref().map_or(0, |bytes| bytes.len());
            if size > MAX_BODY_BYTES {
                return Err(Rejection::TooLarge);
            }
            let fed = match &bytes {
                Some(bytes) => parser.feed(bytes),
                None => parser.finish(),
            };
            if !parser.parsed.is_empty() {
                let records = std::mem::take(&mut parser.parsed);
                let count = records.len() as u64;
                let added = self.engine.ask(Query::AddRecords { sender: sender.clone(), records });
                added.await.ok_or(Rejection::EngineStuck)?;
                parser.receipt.accepted += count;
            }
            fed.map_err(|OverRate| Rejection::OverRate)?;
            if bytes.is_none() {
                return Ok(());
            }
        }
    }
}

/// Returns `None` if the process that connected has gone.
fn identify(SocketPeer { user, pid }: SocketPeer, tenants: &Tenants) -> Option<RecordSender> {
    if pid == 0 || !tenants.has_own_proc() {
        let id = ProcfsId::new(0, Duration::ZERO);
        return Some(RecordSender {
            id,
            comm: "unknown".to_owned(),
            workload: Arc::default(),
            user,
        });
    }
    // If the pid is another user's by now, it has been given out again.
    let info = warpwatch_host::read_process(pid, tenants)
        .filter(|info| warpwatch_host::user_of(info.id) == Some(user))?;
    Some(RecordSender {
        id: info.id,
        comm: text::label_until_nul(&info.comm),
        workload: info.workload,
        user,
    })
}

/// Answers 429 without reading the request, so that a connection over the limit holds nothing.
fn refuse_connection(stream: UnixStream) {
    let error = Some("too many connections".to_owned());
    let receipt = RecordsReceipt { error, ..RecordsReceipt::default() };
    let body = serde_json::to_string(&receipt).unwrap_or_default();
    let head = "HTTP/1.1 429 Too Many Requests\r\nretry-after: 1\r\nconnection: close";
    let _ = rustix::io::write(
        &stream,
        format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    );
}
