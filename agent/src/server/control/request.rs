//! Reads the requests of the control socket, and says how one is answered or refused.

use std::time::Duration;

use http_body_util::{BodyExt as _, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, StatusCode};
use serde::de::DeserializeOwned;
use warpwatch_model::control::ErrorAnswer;

use crate::server::response::{self, ENGINE_STUCK, Response};

const MAX_BODY_BYTES: usize = 64 * 1024;

pub struct ControlError {
    status: StatusCode,
    message: String,
}

pub type ControlResult<T = Response> = Result<T, ControlError>;

impl ControlError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn engine_stuck() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, ENGINE_STUCK)
    }

    pub fn into_response(self) -> Response {
        response::json(self.status, &ErrorAnswer { error: self.message })
    }
}

pub fn ok_json(body: &impl serde::Serialize) -> ControlResult {
    Ok(response::json(StatusCode::OK, body))
}

/// Converts a request's number of seconds. `field` names it in the refusal.
pub fn parse_duration(field: &str, seconds: Option<f64>) -> ControlResult<Option<Duration>> {
    let valid = |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds < 1e9);
    let refusal = || {
        ControlError::bad_request(format!(
            "{field} has to be a number of seconds, and not negative"
        ))
    };
    seconds.map(|seconds| valid(seconds).ok_or_else(refusal)).transpose()
}

pub async fn read_body(request: Request<Incoming>) -> ControlResult<Bytes> {
    let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect().await;
    Ok(body.map_err(ControlError::bad_request)?.to_bytes())
}

/// An empty body counts as an empty object.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> ControlResult<T> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(ControlError::bad_request)
}

pub async fn read_json<T: DeserializeOwned>(request: Request<Incoming>) -> ControlResult<T> {
    parse_json(&read_body(request).await?)
}
