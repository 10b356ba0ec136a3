//! Builds the HTTP responses that all of the servers use.

use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};

pub type Response = hyper::Response<Full<Bytes>>;

pub const JSON: &str = "application/json";
pub const ENGINE_STUCK: &str = "the agent's main loop is not making progress";

pub fn with_header(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

pub fn with_type(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    with_header(Response::new(Full::new(body.into())), header::CONTENT_TYPE, content_type)
}

pub fn text(status: StatusCode, line: &str) -> Response {
    let mut response = with_type("text/plain; charset=utf-8", format!("{line}\n"));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, body: &impl serde::Serialize) -> Response {
    let mut response = with_type(JSON, serde_json::to_string(body).unwrap_or_default() + "\n");
    *response.status_mut() = status;
    response
}
