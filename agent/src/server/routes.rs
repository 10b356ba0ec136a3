//! What each path answers. None changes anything.

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};

use super::Client;
use super::pages::Form;
use crate::export::Format;

type Response = hyper::Response<Full<Bytes>>;

const INDEX: &str =
    "warpwatch serves /metrics, /healthz, /readyz, /api/v1/health and /api/v1/snapshot";
const STUCK: &str = "the engine is not making progress";
const JSON: &str = "application/json";

pub async fn respond(request: Request<Incoming>, client: &Client) -> Response {
    let mut response = if !client.access.admits(request.headers().get(header::AUTHORIZATION)).await
    {
        let refusal = text(StatusCode::UNAUTHORIZED, "a user name and a password are needed");
        with(refusal, header::WWW_AUTHENTICATE, "Basic realm=\"warpwatch\"")
    } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
        with(
            text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served"),
            header::ALLOW,
            "GET, HEAD",
        )
    } else {
        route(&request, client).await
    };
    response.headers_mut().extend(client.access.config().headers.clone());
    response
}

async fn route(request: &Request<Incoming>, client: &Client) -> Response {
    let check = |passes, otherwise| {
        if passes {
            text(StatusCode::OK, "ok")
        } else {
            text(StatusCode::SERVICE_UNAVAILABLE, otherwise)
        }
    };
    let mut offers = request.headers().get_all(header::ACCEPT_ENCODING).iter();
    let gzip = offers.any(|offer| offer.to_str().is_ok_and(accepts_gzip));
    let page = async |format, content_type| {
        let page = client.pages.get(Form { format, gzip }, client.hang_up.clone()).await?;
        let response = with(with_type(content_type, page), header::VARY, "accept-encoding");
        Some(if gzip { with(response, header::CONTENT_ENCODING, "gzip") } else { response })
    };
    let found = match request.uri().path() {
        "/metrics" => page(Format::Prometheus, "text/plain; version=0.0.4; charset=utf-8").await,
        "/api/v1/snapshot" => page(Format::Json, JSON).await,
        "/api/v1/health" => (page(Format::Health, JSON).await)
            .or_else(|| Some(with_type(JSON, serde_json::json!({ "error": STUCK }).to_string()))),
        "/healthz" => Some(check(client.inbox.is_making_progress(), STUCK)),
        "/readyz" => Some(check(client.inbox.is_ready(), "the sources are still starting")),
        "/" => Some(text(StatusCode::OK, INDEX)),
        _ => Some(text(StatusCode::NOT_FOUND, INDEX)),
    };
    found.unwrap_or_else(|| check(false, STUCK))
}

fn accepts_gzip(offer: &str) -> bool {
    offer.split(',').any(|coding| {
        let mut parts = coding.split(';').map(str::trim);
        parts.next().is_some_and(|name| name.eq_ignore_ascii_case("gzip"))
            && !parts
                .any(|part| part.strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0)))
    })
}

fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

fn with_type(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    with(Response::new(Full::new(body.into())), header::CONTENT_TYPE, content_type)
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
