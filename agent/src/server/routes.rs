//! What each path answers. None changes anything.

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode, header};
use warpwatch_export::Format;
use warpwatch_model::health::{HealthVerdict, StuckHealth};

use super::Client;
use super::pages::Form;
use super::response::{JSON, Response, STUCK, text, with, with_type};

const INDEX: &str = "warpwatch serves /, /metrics, /healthz, /readyz, /api/v1/health, /api/v1/overview and /api/v1/snapshot";
const LIVE_PAGE: &str = concat!(
    include_str!("../../web/head.html"),
    "<style>",
    include_str!("../../web/style.css"),
    "</style>",
    include_str!("../../web/live.html"),
    "<script>",
    include_str!("../../web/live.js"),
    "</script>"
);
const PAGE_POLICY: &str = "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'";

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
        "/api/v1/overview" => page(Format::Overview, JSON).await,
        "/api/v1/health" => (page(Format::Health, JSON).await).or_else(|| {
            let stuck =
                StuckHealth { verdict: HealthVerdict::Failing, reasons: [STUCK], error: STUCK };
            Some(with_type(JSON, serde_json::to_string(&stuck).ok()?))
        }),
        "/healthz" => Some(check(client.engine.is_making_progress(), STUCK)),
        "/readyz" => Some(check(client.engine.is_ready(), "the sources are still starting")),
        "/" => Some(with(
            with_type("text/html; charset=utf-8", LIVE_PAGE),
            header::CONTENT_SECURITY_POLICY,
            PAGE_POLICY,
        )),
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
