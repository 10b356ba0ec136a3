//! `POST /v1/records`. Any tenant can reach it, so a body is taken line by line and never held.

mod allowance;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt as _;
use hyper::body::{Body as _, Incoming};
use hyper::{Method, Request, StatusCode, header};
use tokio::net::UnixStream;
use warpwatch_model::control::{LineError, RECORDS_ROUTE, RecordsReceipt};
use warpwatch_model::custom_metric::RecordMetric;
use warpwatch_model::messages::Query;
use warpwatch_model::process::ProcfsId;
use warpwatch_model::records::{Record, RecordSender};
use warpwatch_model::text;

use self::allowance::{Allowance, Allowances};
use super::response::{self, Response, STUCK};
use super::sockets::{Socket, converse};
use crate::engine_handle::EngineHandle;
use warpwatch_host::Tenants;
use warpwatch_model::records;

const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_LINE_BYTES: usize = 64 * 1024;
const MAX_LISTED_ERRORS: usize = 20;
const BYTES_PER_UNIT: usize = 256;
const UNITS_PER_REQUEST: usize = 20;
const CONNECTION_LIMIT: Duration = Duration::from_secs(30);
const TOO_LARGE: (StatusCode, &str) = (StatusCode::PAYLOAD_TOO_LARGE, "a body can have 4 MiB");
const TOO_FAST: (StatusCode, &str) =
    (StatusCode::TOO_MANY_REQUESTS, "this sender is over its rate; send the rest in a second");

#[derive(Clone)]
pub struct Records {
    engine: EngineHandle,
    tenants: Arc<Tenants>,
    custom: &'static [RecordMetric],
    allowances: Arc<Allowances>,
}

type Stop = (StatusCode, &'static str);

/// One request's lines.
struct Intake<'a> {
    allowance: &'a Allowance,
    custom: &'a [RecordMetric],
    line: Vec<u8>,
    number: u64,
    taken: Vec<Record>,
    receipt: RecordsReceipt,
}

impl Intake<'_> {
    fn feed(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = (MAX_LINE_BYTES + 1).saturating_sub(self.line.len());
            self.line.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line()?;
            }
        }
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), Stop> {
        if !self.allowance.spend(self.line.len().div_ceil(BYTES_PER_UNIT), Instant::now()) {
            return Err(TOO_FAST);
        }
        self.number += 1;
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii();
        let outcome = match line {
            _ if self.line.len() > MAX_LINE_BYTES => Some(Err("a line can have 64 KiB".to_owned())),
            [] => None,
            line => Some(records::parse(line, self.custom)),
        };
        match outcome {
            Some(Ok(record)) => self.taken.push(record),
            Some(Err(error)) => {
                self.receipt.refused += 1;
                self.receipt.errors.push(LineError { line: self.number, error });
                self.receipt.errors.truncate(MAX_LISTED_ERRORS);
            }
            None => {}
        }
        self.line.clear();
        Ok(())
    }
}

impl Records {
    pub fn new(
        engine: EngineHandle,
        tenants: Arc<Tenants>,
        custom: &'static [RecordMetric],
    ) -> Self {
        Self { engine, tenants, custom, allowances: Arc::default() }
    }

    pub(super) async fn serve(&self, socket: &Socket) -> Infallible {
        loop {
            let (stream, user, pid) = socket.accept().await;
            let tenants = self.tenants.clone();
            // One at a time, so that a flood of connections leaves a thread for scrapes.
            let sender = tokio::task::spawn_blocking(move || identify(pid, user, &tenants)).await;
            let Ok(Some(sender)) = sender else { continue };
            match self.allowances.connect(&sender) {
                Some(allowance) => {
                    drop(tokio::spawn(self.clone().converse(stream, sender, allowance)))
                }
                None => turn_away(stream),
            }
        }
    }

    async fn converse(self, stream: UnixStream, sender: RecordSender, allowance: Arc<Allowance>) {
        converse(stream, CONNECTION_LIMIT, |request| self.respond(request, &sender, &allowance))
            .await;
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        sender: &RecordSender,
        allowance: &Allowance,
    ) -> Response {
        let mut intake = Intake {
            allowance,
            custom: self.custom,
            line: Vec::new(),
            number: 0,
            taken: Vec::new(),
            receipt: RecordsReceipt::default(),
        };
        let (head, mut body) = request.into_parts();
        let outcome = match (head.uri.path(), head.method) {
            _ if !allowance.spend(UNITS_PER_REQUEST, Instant::now()) => Err(TOO_FAST),
            (RECORDS_ROUTE, Method::POST) => self.take(&mut body, sender, &mut intake).await,
            (RECORDS_ROUTE, _) => {
                Err((StatusCode::METHOD_NOT_ALLOWED, "records are sent with POST"))
            }
            _ => Err((StatusCode::NOT_FOUND, "this socket has only POST /v1/records")),
        };
        // A client that is cut off while it sends would never read why.
        let mut skipped = 0;
        while let Some(Ok(frame)) = body.frame().await.filter(|_| skipped < 4 * MAX_BODY_BYTES) {
            skipped += frame.data_ref().map_or(0, |bytes| bytes.len());
        }
        let (mut receipt, refused) = (intake.receipt, outcome.err());
        let count = receipt.refused;
        if count > 0 {
            self.engine.ask(Query::CountRefusedRecords(count)).await;
        }
        receipt.error = refused.map(|(_, why)| why.to_owned());
        let status = refused.map_or(
            if count == 0 { StatusCode::OK } else { StatusCode::BAD_REQUEST },
            |(status, _)| status,
        );
        let response = response::json(status, &receipt);
        if refused == Some(TOO_FAST) {
            response::with(response, header::RETRY_AFTER, "1")
        } else {
            response
        }
    }

    async fn take(
        &self,
        body: &mut Incoming,
        sender: &RecordSender,
        intake: &mut Intake<'_>,
    ) -> Result<(), Stop> {
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(TOO_LARGE);
        }
        let mut size = 0;
        loop {
            let frame = body
                .frame()
                .await
                .transpose()
                .map_err(|_| (StatusCode::BAD_REQUEST, "the body was cut short"))?;
            let bytes = frame.and_then(|frame| frame.into_data().ok());
            size += bytes.as_ref().map_or(0, |bytes| bytes.len());
            let fed = match &bytes {
                _ if size > MAX_BODY_BYTES => Err(TOO_LARGE),
                Some(bytes) => intake.feed(bytes),
                None if intake.line.is_empty() => Ok(()),
                None => intake.end_line(),
            };
            if !intake.taken.is_empty() {
                let (records, sender) = (std::mem::take(&mut intake.taken), sender.clone());
                let count = records.len() as u64;
                let added = self.engine.ask(Query::AddRecords { sender, records });
                added.await.ok_or((StatusCode::SERVICE_UNAVAILABLE, STUCK))?;
                intake.receipt.accepted += count;
            }
            if fed.is_err() || bytes.is_none() {
                return fed;
            }
        }
    }
}

/// `None` if the process that connected has gone.
fn identify(pid: u32, user: u32, tenants: &Tenants) -> Option<RecordSender> {
    if pid == 0 || !tenants.has_own_proc() {
        let (id, comm) = (ProcfsId::new(0, Duration::ZERO), "unknown".to_owned());
        return Some(RecordSender { id, comm, workload: Arc::default(), user });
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

fn turn_away(stream: UnixStream) {
    let body = r#"{"accepted":0,"refused":0,"errors":[],"error":"too many connections"}"#;
    let head = "HTTP/1.1 429 Too Many Requests\r\nretry-after: 1\r\nconnection: close";
    let _ = rustix::io::write(
        &stream,
        format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    );
}
