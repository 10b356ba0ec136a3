//! Judges an OTLP receiver's reply. Exactly those failures are retryable that the specification
//! says are.

use std::time::{Duration, SystemTime};

use anyhow::{Error, anyhow};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hyper::header::RETRY_AFTER;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess as PartialSuccess, ExportMetricsServiceResponse as Response,
};
use prost::Message as _;
use warpwatch_model::text;
use warpwatch_runtime::http_client::Reply;

use super::settings::Protocol;

const RETRYABLE_HTTP_STATUSES: [u16; 4] = [429, 502, 503, 504];
/// These are cancelled, deadline exceeded, aborted, out of range, unavailable and data loss.
const RETRYABLE_GRPC_STATUSES: [&str; 6] = ["1", "4", "10", "11", "14", "15"];
/// This status is retryable only if the receiver says when to retry.
const GRPC_RESOURCE_EXHAUSTED: &str = "8";
const GRPC_UNIMPLEMENTED: &str = "12";
const UNKNOWN_ROUTE_HTTP_STATUSES: [u16; 3] = [404, 405, 501];

pub enum SendFailure {
    Permanent(Error),
    /// The receiver has no route for this signal, as a backend for metrics has none for logs.
    UnknownSignal(Error),
    /// The receiver has taken all but this many of the points, spans or records.
    Rejected {
        count: usize,
        error: Error,
    },
    Retryable {
        error: Error,
        /// How long the receiver has asked the sender to wait.
        retry_after: Option<Duration>,
    },
}

impl SendFailure {
    pub fn error(&self) -> &Error {
        let (Self::Permanent(error)
        | Self::UnknownSignal(error)
        | Self::Rejected { error, .. }
        | Self::Retryable { error, .. }) = self;
        error
    }
}

/// Succeeds only if the receiver has accepted all of the request.
pub fn check(reply: &Reply, protocol: Protocol) -> Result<(), SendFailure> {
    check_http_status(reply)?;
    let partial_success = match protocol {
        Protocol::HttpJson => json_partial_success(&reply.body),
        Protocol::HttpProtobuf => protobuf_partial_success(&reply.body),
        Protocol::Grpc => protobuf_partial_success(grpc_message(reply)?),
    };
    match partial_success {
        Some(partial) if partial.rejected_data_points > 0 => {
            let reason = text::label(partial.error_message.as_bytes());
            let (count, error) = (
                partial.rejected_data_points as usize,
                anyhow!("it rejected some of it: {reason}"),
            );
            Err(SendFailure::Rejected { count, error })
        }
        _ => Ok(()),
    }
}

fn check_http_status(reply: &Reply) -> Result<(), SendFailure> {
    if reply.status.is_success() {
        return Ok(());
    }
    let error = anyhow!("it answered {}", reply.status);
    if RETRYABLE_HTTP_STATUSES.contains(&reply.status.as_u16()) {
        Err(SendFailure::Retryable { error, retry_after: http_retry_delay(reply) })
    } else if UNKNOWN_ROUTE_HTTP_STATUSES.contains(&reply.status.as_u16()) {
        Err(SendFailure::UnknownSignal(error))
    } else {
        Err(SendFailure::Permanent(error))
    }
}

fn grpc_message(reply: &Reply) -> Result<&[u8], SendFailure> {
    reply.grpc_message().map_err(|error| {
        let status = reply.header("grpc-status").unwrap_or_default();
        let retry_after = grpc_retry_delay(reply);
        if RETRYABLE_GRPC_STATUSES.contains(&status)
            || (status == GRPC_RESOURCE_EXHAUSTED && retry_after.is_some())
        {
            SendFailure::Retryable { error, retry_after }
        } else if status == GRPC_UNIMPLEMENTED {
            SendFailure::UnknownSignal(error)
        } else {
            SendFailure::Permanent(error)
        }
    })
}

/// The responses for traces and logs have the same field numbers as that for metrics.
fn protobuf_partial_success(message: &[u8]) -> Option<PartialSuccess> {
    Response::decode(message).ok()?.partial_success
}

fn json_partial_success(message: &[u8]) -> Option<PartialSuccess> {
    let partial = &serde_json::from_slice::<serde_json::Value>(message).ok()?["partialSuccess"];
    let rejected = ["rejectedDataPoints", "rejectedSpans", "rejectedLogRecords"]
        .into_iter()
        .find_map(|name| partial.get(name))?;
    Some(PartialSuccess {
        // In protobuf's JSON, a 64-bit integer may be a number or a string.
        rejected_data_points: rejected.to_string().trim_matches('"').parse().ok()?,
        error_message: partial["errorMessage"].as_str().unwrap_or_default().to_owned(),
    })
}

/// Reads `Retry-After`, which holds either seconds or a date.
fn http_retry_delay(reply: &Reply) -> Option<Duration> {
    let text = reply.header(RETRY_AFTER.as_str())?;
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// Reads the `google.rpc.RetryInfo` among the details of a gRPC status. The structs here declare
/// only the fields of Google's messages that lead to it.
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
        delay: Option<Delay>,
    }
    #[derive(prost::Message)]
    struct Delay {
        #[prost(uint64, tag = "1")]
        seconds: u64,
    }
    let encoded = reply.header("grpc-status-details-bin")?.trim_end_matches('=');
    let status = Status::decode(&*STANDARD_NO_PAD.decode(encoded).ok()?).ok()?;
    let info =
        status.details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    Some(Duration::from_secs(RetryInfo::decode(&*info.value).ok()?.delay?.seconds))
}
