//! The routes of the HTTP port. None of them changes anything in the agent.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode, header};
use tokio::sync::Notify;
use warpwatch_export::Format;
use warpwatch_model::health::{HealthVerdict, UnresponsiveHealth};
use warpwatch_model::host_report::HOST_REPORT_ROUTE;
use warpwatch_model::recent::RECENT_ROUTE;

use super::access::AccessControl;
use super::host_reports::HostReporter;
use super::live_page;
use super::pages::{PageKind, PageRenderer};
use super::recent::RecentReader;
use super::response::{ENGINE_STUCK, JSON, Response, json, text, with_header, with_type};
use crate::engine_handle::EngineHandle;

const NOT_FOUND_TEXT: &str = "warpwatch serves /, /metrics, /healthz, /readyz, /api/v1/health, /api/v1/overview, /api/v1/ranks, /api/v1/recent and /api/v1/snapshot";

/// What the requests of one connection need.
pub struct RequestContext {
    pub engine: EngineHandle,
    pub pages: PageRenderer,
    pub reporter: HostReporter,
    pub recent: RecentReader,
    pub access: Arc<AccessControl>,
    /// Whether the connection's handshake had to have a client certificate. A reload can begin to ask
    /// for those, and that says nothing about a connection that is open already.
    pub has_client_certificate: bool,
    /// Notifying this closes the connection.
    pub disconnect: Arc<Notify>,
}

pub async fn respond(request: Request<Incoming>, context: &RequestContext) -> Response {
    // A reload can add passwords and never removes them all, so this is read before the check.
    let needs_password = !context.access.config().users.is_empty();
    let authorization = request.headers().get(header::AUTHORIZATION);
    let mut response = if !context.access.is_authorized(authorization).await {
        let refusal = text(StatusCode::UNAUTHORIZED, "a user name and a password are needed");
        with_header(refusal, header::WWW_AUTHENTICATE, "Basic realm=\"warpwatch\"")
    } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
        with_header(
            text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served"),
            header::ALLOW,
            "GET, HEAD",
        )
    } else {
        route(&request, context, needs_password || context.has_client_certificate).await
    };
    response.headers_mut().extend(context.access.config().headers.clone());
    response
}

async fn route(
    request: &Request<Incoming>,
    context: &RequestContext,
    is_authenticated: bool,
) -> Response {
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
        let page = context.pages.get(PageKind { format, gzip }, context.disconnect.clone()).await?;
        let response = with_header(with_type(content_type, page), header::VARY, "accept-encoding");
        Some(if gzip { with_header(response, header::CONTENT_ENCODING, "gzip") } else { response })
    };
    let response = match request.uri().path() {
        "/metrics" => page(Format::Prometheus, "text/plain; version=0.0.4; charset=utf-8").await,
        "/api/v1/snapshot" => page(Format::Json, JSON).await,
        "/api/v1/overview" => page(Format::Overview, JSON).await,
        HOST_REPORT_ROUTE if context.reporter.serves_stacks() => {
            context.reporter.with_report(|report| json(StatusCode::OK, &report)).await
        }
        HOST_REPORT_ROUTE => page(Format::HostReport, JSON).await,
        RECENT_ROUTE => Some(context.recent.respond(is_authenticated).await),
        "/api/v1/health" => (page(Format::Health, JSON).await).or_else(|| {
            let stuck = UnresponsiveHealth {
                verdict: HealthVerdict::Failing,
                reasons: [ENGINE_STUCK],
                error: ENGINE_STUCK,
            };
            Some(with_type(JSON, serde_json::to_string(&stuck).ok()?))
        }),
        "/healthz" => Some(check(context.engine.is_making_progress(), ENGINE_STUCK)),
        "/readyz" => Some(check(context.engine.is_ready(), "the sources are still starting")),
        path => live_page::file(path).or_else(|| Some(text(StatusCode::NOT_FOUND, NOT_FOUND_TEXT))),
    };
    // A page is missing only if the engine gave no snapshot.
    response.unwrap_or_else(|| text(StatusCode::SERVICE_UNAVAILABLE, ENGINE_STUCK))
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
