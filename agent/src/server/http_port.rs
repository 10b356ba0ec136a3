//! Accepts connections on the read-only HTTP addresses, and keeps their total bounded.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::access::AccessControl;
use super::connection::{ConnectionLimits, serve_connection};
use super::host_reports::HostReporter;
use super::listeners::HttpListeners;
use super::pages::PageRenderer;
use super::recent::RecentReader;
use super::routes::{self, RequestContext};
use crate::engine_handle::EngineHandle;

/// At this many connections, a new one replaces the oldest.
const MAX_CONNECTIONS: usize = 256;
/// A connection is not replaced before it is this old, so that it can make one request.
const MIN_CONNECTION_AGE: Duration = Duration::from_secs(1);
const FREE_SLOT_POLL_INTERVAL: Duration = Duration::from_millis(10);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);
const LIMITS: ConnectionLimits = ConnectionLimits {
    header_timeout: Duration::from_secs(10),
    max_buffer_bytes: 16 * 1024,
    lifetime: Duration::from_secs(60),
    last_request_timeout: Duration::from_secs(30),
};

struct OpenConnection {
    accepted_at: Instant,
    /// The connection's task owns the context, so this cannot be upgraded once it has closed.
    context: Weak<RequestContext>,
}

pub async fn serve(
    mut listeners: HttpListeners,
    engine: EngineHandle,
    pages: PageRenderer,
    reporter: HostReporter,
    recent: RecentReader,
    access: Arc<AccessControl>,
) -> Infallible {
    let mut open = VecDeque::new();
    loop {
        let stream = match listeners.accept().await {
            Ok(stream) => stream,
            Err(error) => {
                log::debug!("cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY_INTERVAL).await;
                continue;
            }
        };
        free_a_slot(&mut open).await;
        let context = Arc::new(RequestContext {
            engine: engine.clone(),
            pages: pages.clone(),
            reporter: reporter.clone(),
            recent: recent.clone(),
            access: access.clone(),
            has_client_certificate: access.config().needs_client_certificates,
            disconnect: Arc::default(),
        });
        open.push_back(OpenConnection {
            accepted_at: Instant::now(),
            context: Arc::downgrade(&context),
        });
        tokio::spawn(async move {
            tokio::select! {
                () = serve_stream(stream, &context) => {}
                () = context.disconnect.notified() => {}
            }
        });
    }
}

/// Returns once there is room for one more connection. The oldest is first in `open`.
async fn free_a_slot(open: &mut VecDeque<OpenConnection>) {
    loop {
        open.retain(|connection| connection.context.strong_count() > 0);
        if open.len() < MAX_CONNECTIONS {
            return;
        }
        match open.pop_front_if(|oldest| oldest.accepted_at.elapsed() >= MIN_CONNECTION_AGE) {
            Some(oldest) => {
                if let Some(context) = oldest.context.upgrade() {
                    context.disconnect.notify_one();
                }
            }
            None => sleep(FREE_SLOT_POLL_INTERVAL).await,
        }
    }
}

/// Does the TLS handshake if TLS is configured, and then answers the requests.
async fn serve_stream(stream: TcpStream, context: &RequestContext) {
    let _ = stream.set_nodelay(true);
    let respond = |request| routes::respond(request, context);
    let Some(tls) = context.access.config().tls.clone() else {
        return serve_connection(stream, LIMITS, respond).await;
    };
    let handshake = tokio_rustls::TlsAcceptor::from(tls).accept(stream);
    match timeout(LIMITS.header_timeout, handshake).await {
        Ok(Ok(stream)) => serve_connection(stream, LIMITS, respond).await,
        Ok(Err(error)) => log::debug!("a TLS handshake failed: {error}"),
        Err(_) => {}
    }
}
