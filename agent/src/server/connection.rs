//! Speaks HTTP/1 on one connection, within limits on time and memory.

use std::convert::Infallible;
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::response::Response;

#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    /// How long a request's headers may take. An idle connection also closes after this long.
    pub header_timeout: Duration,
    /// A request's headers have to fit into this.
    pub max_buffer_bytes: usize,
    /// After this long, a connection finishes its current request and closes.
    pub lifetime: Duration,
    /// How long that last request may take.
    pub last_request_timeout: Duration,
}

impl ConnectionLimits {
    pub const fn for_unix_socket(lifetime: Duration) -> Self {
        Self {
            header_timeout: Duration::from_secs(5),
            max_buffer_bytes: 64 * 1024,
            lifetime,
            last_request_timeout: lifetime,
        }
    }
}

pub async fn serve_connection<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    limits: ConnectionLimits,
    respond: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(|request| {
        let response = respond(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.header_timeout)
        .max_buf_size(limits.max_buffer_bytes)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if timeout(limits.lifetime, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(limits.last_request_timeout, connection).await;
    }
}
