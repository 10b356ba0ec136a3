//! What each path answers.

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT_ENCODING, ALLOW, CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, VARY};
use hyper::{Method, Request, StatusCode};

use super::Client;
use super::pages::Form;
use crate::export;

type Response = hyper::Response<Full<Bytes>>;

const INDEX: &str = "warpwatch serves /metrics, /healthz, /readyz and /api/v1/health";
const STUCK: &str = "the engine is not making progress";

pub async fn respond(request: Request<Incoming>, client: &Client) -> Response {
    let inbox = &client.inbox;
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let check = |passes, otherwise| {
        if passes {
            text(StatusCode::OK, "ok")
        } else {
            text(StatusCode::SERVICE_UNAVAILABLE, otherwise)
        }
    };
    match request.uri().path() {
        "/metrics" => {
            let mut offers = request.headers().get_all(ACCEPT_ENCODING).iter();
            let gzip = offers.any(|offer| offer.to_str().is_ok_and(accepts_gzip));
            let page = client.pages.get(Form { gzip }, client.hang_up.clone()).await;
            page.map_or_else(|| check(false, STUCK), |page| metrics(page, gzip))
        }
        "/api/v1/health" => match inbox.snapshot().await {
            Some(snapshot) => with_type("application/json", export::health_json(&snapshot)),
            None => {
                with_type("application/json", serde_json::json!({ "error": STUCK }).to_string())
            }
        },
        "/healthz" => check(inbox.is_making_progress(), STUCK),
        "/readyz" => check(inbox.is_ready(), "the sources are still starting"),
        "/" => text(StatusCode::OK, INDEX),
        _ => text(StatusCode::NOT_FOUND, INDEX),
    }
}

fn metrics(body: Bytes, gzip: bool) -> Response {
    let mut response = with_type("text/plain; version=0.0.4; charset=utf-8", body);
    response.headers_mut().insert(VARY, HeaderValue::from_static("accept-encoding"));
    if gzip {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    response
}

fn accepts_gzip(offer: &str) -> bool {
    offer.split(',').any(|coding| {
        let mut parts = coding.split(';').map(str::trim);
        parts.next().is_some_and(|name| name.eq_ignore_ascii_case("gzip"))
            && !parts
                .any(|part| part.strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0)))
    })
}

fn with_type(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn text(status: StatusCode, line: &str) -> Response {
    let mut response = with_type("text/plain; charset=utf-8", format!("{line}\n"));
    *response.status_mut() = status;
    response
}

#[cfg(test)]
mod tests {
    use super::accepts_gzip;

    #[test]
    fn gzip_is_used_only_when_offered() {
        assert!(accepts_gzip("gzip") && accepts_gzip("br, GZIP ; q=0.5"));
        assert!(
            !accepts_gzip("identity") && !accepts_gzip("gzip;q=0") && !accepts_gzip("gzip; q=0.0")
        );
    }
}
