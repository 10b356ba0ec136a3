//! Sends OTLP requests, and retries exactly those failures that the specification says to.

use std::hash::{BuildHasher as _, RandomState};
use std::io::{self, Write as _};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Error, Result, anyhow};
use base64::Engine as _;
use http_body_util::Full;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HOST, RETRY_AFTER, USER_AGENT};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse as Response;
use prost::Message;
use serde::Serialize;
use tokio::net::TcpStream;
use warpwatch_model::text;
use warpwatch_runtime::http_client::{self, MAX_REPLY_BYTES, Reply};

use super::settings::{Protocol, Settings};

const MAX_TRIES: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(3600);
const RETRYABLE_HTTP: [u16; 4] = [429, 502, 503, 504];
/// Cancelled, deadline exceeded, aborted, out of range, unavailable and data loss.
const RETRYABLE_GRPC: [&str; 6] = ["1", "4", "10", "11", "14", "15"];
const RESOURCE_EXHAUSTED: &str = "8";

enum Failure {
    Final(Error),
    /// With how long the receiver asks to be left alone.
    Passing(Error, Option<Duration>),
}

pub struct Sender {
    settings: Settings,
    runtime: tokio::runtime::Runtime,
    not_before: Instant,
}

impl Sender {
    pub fn new(settings: Settings) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(1)
            .build()?;
        Ok(Self { settings, runtime, not_before: Instant::now() })
    }

    pub fn shown_endpoint(&self) -> String {
        self.settings.shown_endpoint()
    }

    /// What is left of the time that the receiver asked for.
    pub fn rest(&self) -> Duration {
        self.not_before.saturating_duration_since(Instant::now())
    }

    /// No retry begins after `limit`. `setback` hears of each failure that is retried.
    pub fn send(
        &mut self,
        batches: impl Iterator<Item = impl Message + Serialize>,
        limit: Duration,
        mut setback: impl FnMut(&Error),
    ) -> Result<()> {
        let deadline = Instant::now() + limit;
        for batch in batches {
            let body = self.encode(&batch)?;
            for tries in 1.. {
                let (error, asked) = match self.runtime.block_on(self.try_once(body.clone())) {
                    Ok(()) => break,
                    Err(Failure::Final(error)) => return Err(error),
                    Err(Failure::Passing(error, asked)) => {
                        (error, asked.unwrap_or_default().min(LONGEST_REST))
                    }
                };
                self.not_before = Instant::now() + asked;
                // Without jitter, a fleet would come back all at once.
                let jitter = 0.75 + (RandomState::new().hash_one(tries) % 512) as f64 / 1024.0;
                let wait = (FIRST_BACKOFF * (1 << (tries - 1))).mul_f64(jitter).max(asked);
                if tries == MAX_TRIES || Instant::now() + wait > deadline {
                    return Err(error);
                }
                setback(&error);
                std::thread::sleep(wait);
            }
        }
        Ok(())
    }

    fn encode(&self, request: &(impl Message + Serialize)) -> Result<hyper::body::Bytes> {
        let Settings { protocol, gzip, .. } = self.settings;
        let mut body = if protocol == Protocol::HttpJson {
            serde_json::to_vec(request)?
        } else {
            request.encode_to_vec()
        };
        if gzip {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&body)?;
            body = encoder.finish()?;
        }
        Ok(if protocol == Protocol::Grpc {
            http_client::grpc_frame(&body, gzip)
        } else {
            body.into()
        })
    }

    async fn try_once(&self, body: hyper::body::Bytes) -> Result<(), Failure> {
        let Settings { timeout, protocol, .. } = self.settings;
        let reply = tokio::time::timeout(timeout, self.post(body)).await;
        let reply = reply.unwrap_or_else(|_| Err(anyhow!("no answer within {timeout:?}")));
        let reply = reply.map_err(|error| Failure::Passing(error, None))?;
        let message = accepted(&reply, protocol)?;
        let response = match protocol {
            Protocol::HttpJson => json_rejections(message),
            // That for traces has the same fields.
            _ => Response::decode(message)
                .ok()
                .and_then(|response| response.partial_success)
                .map(|part| (part.rejected_data_points, part.error_message)),
        };
        match response.filter(|(rejected, _)| *rejected > 0) {
            None => Ok(()),
            Some((_, why)) => Err(Failure::Final(anyhow!(
                "it rejected some of it: {}",
                text::label(why.as_bytes())
            ))),
        }
    }

    async fn post(&self, body: hyper::body::Bytes) -> Result<Reply> {
        let Settings { url, protocol, headers, gzip, tls, .. } = &self.settings;
        let request = match protocol {
            Protocol::Grpc => http_client::grpc_request(url.clone()),
            _ => hyper::Request::post(url.path_and_query().map_or("/", |path| path.as_str()))
                .header(HOST, url.authority().map_or("", |authority| authority.as_str()))
                .header(
                    CONTENT_TYPE,
                    if *protocol == Protocol::HttpJson {
                        "application/json"
                    } else {
                        "application/x-protobuf"
                    },
                ),
        };
        let mut request =
            request.header(USER_AGENT, concat!("warpwatch/", env!("CARGO_PKG_VERSION")));
        if *gzip {
            request = request.header(
                if *protocol == Protocol::Grpc {
                    "grpc-encoding"
                } else {
                    CONTENT_ENCODING.as_str()
                },
                "gzip",
            );
        }
        let mut request = request.body(Full::new(body))?;
        request.headers_mut().extend(headers.clone());

        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let stream = TcpStream::connect((
            host,
            url.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 }),
        ))
        .await?;
        stream.set_nodelay(true)?;
        let Some(tls) = tls else {
            return http_client::exchange(stream, request, MAX_REPLY_BYTES).await;
        };
        let stream = tokio_rustls::TlsConnector::from(tls.clone())
            .connect(host.to_owned().try_into()?, stream)
            .await?;
        http_client::exchange(stream, request, MAX_REPLY_BYTES).await
    }
}

/// The response's message.
fn accepted(reply: &Reply, protocol: Protocol) -> Result<&[u8], Failure> {
    if !reply.status.is_success() {
        let error = anyhow!("it answered {}", reply.status);
        let asked = reply.header(RETRY_AFTER.as_str()).and_then(|text| {
            let date =
                || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
            text.parse().ok().map(Duration::from_secs).or_else(date)
        });
        let is_passing = RETRYABLE_HTTP.contains(&reply.status.as_u16());
        return Err(if is_passing {
            Failure::Passing(error, asked)
        } else {
            Failure::Final(error)
        });
    }
    if protocol != Protocol::Grpc {
        return Ok(&reply.body);
    }
    reply.grpc_message().map_err(|error| {
        let (code, asked) =
            (reply.header("grpc-status").unwrap_or_default(), grpc_retry_delay(reply));
        let is_passing =
            RETRYABLE_GRPC.contains(&code) || (code == RESOURCE_EXHAUSTED && asked.is_some());
        if is_passing { Failure::Passing(error, asked) } else { Failure::Final(error) }
    })
}

/// A 64-bit number may come as a string or not.
fn json_rejections(message: &[u8]) -> Option<(i64, String)> {
    let part = &serde_json::from_slice::<serde_json::Value>(message).ok()?["partialSuccess"];
    let rejected = part
        .get("rejectedSpans")
        .unwrap_or(&part["rejectedDataPoints"])
        .to_string()
        .trim_matches('"')
        .parse()
        .ok()?;
    Some((rejected, part["errorMessage"].as_str().unwrap_or_default().to_owned()))
}

/// From the `google.rpc.RetryInfo` among a status's details.
fn grpc_retry_delay(reply: &Reply) -> Option<Duration> {
    #[derive(prost::Message)]
    struct Status {
        #[prost(message, repeated, tag = "3")]
        details: Vec<Detail>,
    }
    #[derive(prost::Message)]
    struct Detail {
        #[prost(string, tag = "1")]
        type_url: String,
        #[prost(bytes, tag = "2")]
        value: Vec<u8>,
    }
    #[derive(prost::Message)]
    struct RetryInfo {
        #[prost(message, tag = "1")]
        delay: Option<Seconds>,
    }
    #[derive(prost::Message)]
    struct Seconds {
        #[prost(uint64, tag = "1")]
        whole: u64,
    }
    let encoded = reply.header("grpc-status-details-bin")?.trim_end_matches('=');
    let status =
        Status::decode(&*base64::engine::general_purpose::STANDARD_NO_PAD.decode(encoded).ok()?)
            .ok()?;
    let info =
        status.details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    Some(Duration::from_secs(RetryInfo::decode(&*info.value).ok()?.delay?.whole))
}
