//! Binds the control and records sockets, once no other agent has their folder, and serves them.

use std::convert::Infallible;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use tokio::time::sleep;
use warpwatch_model::control::{CONTROL_SOCKET, RECORDS_SOCKET};

use super::control::ControlServer;
use super::records::RecordsServer;
use super::unix_socket::ListeningSocket;

const BIND_RETRY_INTERVAL: Duration = Duration::from_millis(500);

struct Sockets {
    control: ListeningSocket,
    records: ListeningSocket,
    /// A second records socket, in the folder that workloads can be given.
    shared: Option<ListeningSocket>,
    /// This lock keeps other agents out of the folder. It is the last field so that it is released
    /// after the sockets' files are removed.
    _lock: File,
}

impl Sockets {
    fn bind(folder: &Path, shared: Option<&Path>) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let lock = options.open(folder.join("control.lock"))?;
        ensure!(lock.try_lock().is_ok(), "another agent is using it");
        let for_records = |folder: &Path| ListeningSocket::bind(folder, RECORDS_SOCKET, 0o666);
        let shared = shared.filter(|shared| *shared != folder).and_then(|folder| {
            let socket = for_records(folder)
                .with_context(|| format!("no socket in --records-dir {}", folder.display()));
            socket.inspect_err(|error| log::warn!("{error:#}")).ok()
        });
        Ok(Self {
            control: ListeningSocket::bind(folder, CONTROL_SOCKET, 0o600)?,
            records: for_records(folder)?,
            shared,
            _lock: lock,
        })
    }
}

/// Binds the sockets at once if it can. A failure is not fatal, since the metrics do not depend on
/// the sockets: the future keeps trying.
pub fn serve(
    folder: PathBuf,
    shared: Option<PathBuf>,
    control: ControlServer,
    records: RecordsServer,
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
                Err(_) => sleep(BIND_RETRY_INTERVAL).await,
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
