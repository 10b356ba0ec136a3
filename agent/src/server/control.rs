//! The control socket: one request a connection, as a line of JSON, and in answer one line and then
//! what was asked for.

use std::convert::Infallible;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use hyper::body::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::pages::{Form, Pages};
use crate::export::Format;
use crate::pause::Pause;

pub const SOCKET: &str = "control.sock";
/// Classic links take some 25 s to remove for each library.
pub const SETTLE_LIMIT: Duration = Duration::from_secs(120);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: u64 = 64 * 1024;
const MAX_CONNECTIONS: usize = 32;
const RETRY: Duration = Duration::from_millis(500);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Request {
    Pause { seconds: Option<f64> },
    Resume,
    Export { format: Format },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub error: Option<String>,
    /// How many follow the line.
    #[serde(default)]
    pub bytes: usize,
}

/// The socket, and the lock that says whose it is.
struct Listener {
    socket: UnixListener,
    path: PathBuf,
    _lock: File,
}

impl Listener {
    fn bind(folder: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let lock = options.open(folder.join("control.lock"))?;
        ensure!(lock.try_lock().is_ok(), "another agent is using it");
        let path = folder.join(SOCKET);
        let _ = fs::remove_file(&path);
        let socket = UnixListener::bind(&path)?;
        // Until now, only the check of each peer has kept others out.
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(Self { socket, path, _lock: lock })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Makes the socket at once if it can, and else keeps trying: metrics do not depend on it.
pub fn serve(folder: PathBuf, pause: Pause, pages: Pages) -> impl Future<Output = Infallible> {
    let first_try = Listener::bind(&folder).inspect_err(|error| {
        let folder = folder.display();
        log::warn!("no control socket in {folder}: {error}; waiting, or set --runtime-dir");
    });
    async move {
        let mut bound = first_try;
        let listener = loop {
            match bound {
                Ok(listener) => break listener,
                Err(_) => sleep(RETRY).await,
            }
            bound = Listener::bind(&folder).inspect(|_| log::info!("the control socket is ready"));
        };
        let mut conversations = JoinSet::new();
        loop {
            match listener.socket.accept().await {
                Ok((stream, _)) => {
                    drop(conversations.spawn(converse(stream, pause.clone(), pages.clone())))
                }
                Err(_) => sleep(RETRY).await,
            }
            while conversations.try_join_next().is_some() {}
            if conversations.len() >= MAX_CONNECTIONS {
                conversations.join_next().await;
            }
        }
    }
}

async fn converse(mut stream: UnixStream, pause: Pause, pages: Pages) {
    let outcome = obey(&mut stream, &pause, &pages).await;
    let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
    let body = outcome.unwrap_or_default();
    let answer = Answer { error, bytes: body.len() };
    let line = serde_json::to_string(&answer).unwrap_or_default() + "\n";
    let _ =
        timeout(REQUEST_LIMIT, stream.write_all_buf(&mut Buf::chain(line.as_bytes(), body))).await;
}

async fn obey(stream: &mut UnixStream, pause: &Pause, pages: &Pages) -> Result<Bytes> {
    let peer = stream.peer_cred()?.uid();
    let mut line = String::new();
    let mut reader = BufReader::new(stream.take(MAX_REQUEST_BYTES));
    timeout(REQUEST_LIMIT, reader.read_line(&mut line)).await.context("no request came")??;
    // The agent's own user could stop it with a signal anyway.
    ensure!([0, rustix::process::geteuid().as_raw()].contains(&peer), "only root may do that");
    match serde_json::from_str(&line).context("the agent does not know this request")? {
        Request::Pause { seconds } => {
            let length = seconds.map(Duration::try_from_secs_f64).transpose()?;
            let end = length.map_or("resumed".into(), |length| {
                format!("{} have passed", humantime::format_duration(length))
            });
            log::info!("pausing until {end}");
            pause.begin(length);
            settle(pause, true).await.map(|()| Bytes::new())
        }
        Request::Resume => {
            log::info!("resuming");
            pause.end();
            settle(pause, false).await.map(|()| Bytes::new())
        }
        Request::Export { format } => {
            let page = pages.get(Form { format, gzip: false }, Default::default()).await;
            page.context("the engine is not making progress")
        }
    }
}

async fn settle(pause: &Pause, wants_pause: bool) -> Result<()> {
    let deadline = Instant::now() + SETTLE_LIMIT;
    loop {
        let (is_paused, behind) = pause.progress();
        let behind: Vec<_> = behind.iter().map(|source| source.part()).collect();
        match (wants_pause, is_paused) {
            (true, false) => bail!("the pause ended before everything was released"),
            (false, true) => bail!("the agent has been paused again"),
            _ if behind.is_empty() => return Ok(()),
            _ if Instant::now() < deadline => sleep(Duration::from_millis(20)).await,
            (true, _) => bail!(
                "the agent is paused, but {} has not let go of its driver yet",
                behind.join(" and ")
            ),
            (false, _) => {
                bail!("the agent has resumed, but {} is still starting", behind.join(" and "))
            }
        }
    }
}
