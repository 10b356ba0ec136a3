//! Makes the Unix sockets, and speaks HTTP on their connections.

use std::convert::Infallible;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use warpwatch_model::control::{CONTROL_SOCKET, RECORDS_SOCKET};

use super::control::Control;
use super::records::Records;
use super::response::Response;

const HEAD_LIMIT: Duration = Duration::from_secs(5);
const MAX_BUFFER_BYTES: usize = 64 * 1024;
const RETRY: Duration = Duration::from_millis(500);

pub(super) struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    fn bind(folder: &Path, name: &str, mode: u32) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let path = folder.join(name);
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        // Until now, only the check of each peer has kept others out.
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        Ok(Self { listener, path })
    }

    /// With the peer's user, and its pid or else 0.
    pub async fn accept(&self) -> (UnixStream, u32, u32) {
        loop {
            match self
                .listener
                .accept()
                .await
                .and_then(|(stream, _)| Ok((stream.peer_cred()?, stream)))
            {
                Ok((peer, stream)) => {
                    return (stream, peer.uid(), peer.pid().unwrap_or(0).cast_unsigned());
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

struct Sockets {
    control: Socket,
    records: Socket,
    shared: Option<Socket>,
    /// Says whose they are. It goes last.
    _lock: File,
}

impl Sockets {
    fn bind(folder: &Path, shared: Option<&Path>) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let lock = options.open(folder.join("control.lock"))?;
        ensure!(lock.try_lock().is_ok(), "another agent is using it");
        let for_records = |folder: &Path| Socket::bind(folder, RECORDS_SOCKET, 0o666);
        let shared = shared.filter(|shared| *shared != folder).and_then(|folder| {
            let socket = for_records(folder)
                .with_context(|| format!("no socket in --records-dir {}", folder.display()));
            socket.inspect_err(|error| log::warn!("{error:#}")).ok()
        });
        Ok(Self {
            control: Socket::bind(folder, CONTROL_SOCKET, 0o600)?,
            records: for_records(folder)?,
            shared,
            _lock: lock,
        })
    }
}

/// Makes the sockets at once if it can, and else keeps trying: metrics do not depend on them.
pub fn serve(
    folder: PathBuf,
    shared: Option<PathBuf>,
    control: Control,
    records: Records,
) -> impl Future<Output = Infallible> {
    let first_try = Sockets::bind(&folder, shared.as_deref()).inspect_err(|error| {
        let folder = folder.display();
        log::warn!("no control socket in {folder}: {error}; waiting, or set --runtime-dir");
    });
    async move {
        let mut bound = first_try;
        let sockets = loop {
            match bound {
                Ok(sockets) => break sockets,
                Err(_) => sleep(RETRY).await,
            }
            bound = Sockets::bind(&folder, shared.as_deref())
                .inspect(|_| log::info!("the control socket is ready"));
        };
        let serve_shared = async {
            let Some(socket) = &sockets.shared else { return std::future::pending().await };
            records.serve(socket).await
        };
        tokio::select! {
            never = control.serve(&sockets.control) => never,
            never = records.serve(&sockets.records) => never,
            never = serve_shared => never,
        }
    }
}

/// After `limit` the connection finishes its current request, for which it has as long again.
pub(super) async fn converse<F: Future<Output = Response>>(
    stream: UnixStream,
    limit: Duration,
    respond: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(|request| {
        let response = respond(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_buf_size(MAX_BUFFER_BYTES)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if timeout(limit, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(limit, connection).await;
    }
}
