//! The read-only HTTP server, and the control socket.

pub mod control;
mod routes;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::pipeline::Inbox;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// Also how long an idle connection stays open.
const HEAD_LIMIT: Duration = Duration::from_secs(10);
/// After this a connection finishes its current request and closes.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);
const LAST_REQUEST_LIMIT: Duration = Duration::from_secs(30);

pub async fn serve(listener: TcpListener, inbox: Inbox) -> Infallible {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await;
        match listener.accept().await {
            Ok((stream, _)) => {
                let inbox = inbox.clone();
                tokio::spawn(async move {
                    converse(stream, inbox).await;
                    drop(place);
                });
            }
            Err(error) => {
                log::debug!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(stream: TcpStream, inbox: Inbox) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| {
        let inbox = inbox.clone();
        async move { Ok::<_, Infallible>(routes::respond(request, &inbox).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if tokio::time::timeout(CONNECTION_LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(LAST_REQUEST_LIMIT, connection).await;
    }
}
