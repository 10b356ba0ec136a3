//! The read-only HTTP server, and the Unix sockets.

mod access;
pub mod control;
mod pages;
pub mod records;
mod response;
mod routes;
pub mod sockets;
mod web_config;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::engine_handle::EngineHandle;

pub use self::access::{Access, WebConfigReloader};
pub use self::pages::Pages;
pub use self::web_config::WebConfig;

/// With this many, the oldest makes way once it has had its chance.
const MAX_CONNECTIONS: usize = 256;
const CHANCE: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// Also how long an idle connection stays open.
const HEAD_LIMIT: Duration = Duration::from_secs(10);
/// After this a connection finishes its current request and closes.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);
const LAST_REQUEST_LIMIT: Duration = Duration::from_secs(30);

/// What a connection's requests need.
struct Client {
    engine: EngineHandle,
    pages: Pages,
    access: Arc<Access>,
    hang_up: Arc<Notify>,
}

pub async fn serve(
    listener: TcpListener,
    engine: EngineHandle,
    pages: Pages,
    access: Arc<Access>,
) -> Infallible {
    let mut open = VecDeque::<(Instant, Weak<Client>)>::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                log::debug!("cannot accept a connection: {error}");
                sleep(CHANCE / 10).await;
                continue;
            }
        };
        loop {
            open.retain(|(_, client)| client.strong_count() > 0);
            match open.front().filter(|_| open.len() >= MAX_CONNECTIONS) {
                None => break,
                Some((since, _)) if since.elapsed() < CHANCE => sleep(CHANCE / 100).await,
                Some(_) => {
                    let oldest = open.pop_front().and_then(|(_, client)| client.upgrade());
                    oldest.inspect(|oldest| oldest.hang_up.notify_one());
                }
            }
        }
        let client = Arc::new(Client {
            engine: engine.clone(),
            pages: pages.clone(),
            access: access.clone(),
            hang_up: Arc::default(),
        });
        open.push_back((Instant::now(), Arc::downgrade(&client)));
        tokio::spawn(async move {
            tokio::select! {
                () = greet(stream, &client) => {}
                () = client.hang_up.notified() => {}
            }
        });
    }
}

async fn greet(stream: TcpStream, client: &Client) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = client.access.config().tls.clone() else {
        return converse(stream, client).await;
    };
    match timeout(HEAD_LIMIT, tokio_rustls::TlsAcceptor::from(tls).accept(stream)).await {
        Ok(Ok(stream)) => converse(stream, client).await,
        Ok(Err(error)) => log::debug!("a TLS handshake failed: {error}"),
        Err(_) => {}
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, client: &Client) {
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(routes::respond(request, client).await) });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if timeout(CONNECTION_LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LAST_REQUEST_LIMIT, connection).await;
    }
}
