//! Binds the control and records sockets, once no other agent has their folder, and serves them. A
//! socket or a folder that is deleted is made again.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;
use warpwatch_model::control::{CONTROL_SOCKET, RECORDS_SOCKET};
use warpwatch_model::source::{Source, SourceState, SourceStatus};

use super::control::ControlServer;
use super::records::RecordsServer;
use super::socket_folder::SocketFolder;
use super::status_relay::{StatusRelay, StatusSender};
use super::unix_socket::{ListeningSocket, is_at_path};

const SOURCE: Source = Source::new("sockets");
const LOCK_FILE: &str = "control.lock";
const BIND_RETRY_INTERVAL: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Sockets {
    control: ListeningSocket,
    records: ListeningSocket,
    /// A second records socket, in the folder that workloads can be given.
    shared: Option<ListeningSocket>,
    shared_folder: Option<SocketFolder>,
    statuses: StatusSender,
    /// It is the last field so that it is released after the sockets' files are removed.
    lock: RuntimeFolderLock,
}

/// Keeps other agents out of the runtime folder.
struct RuntimeFolderLock {
    folder: SocketFolder,
    file: Option<File>,
}

impl RuntimeFolderLock {
    /// Takes the lock, unless the file that it holds is still the one in the folder.
    fn keep(&mut self) -> io::Result<()> {
        self.folder.keep()?;
        let path = self.folder.path.join(LOCK_FILE);
        let held = self.file.as_ref().and_then(|file| file.metadata().ok());
        if held.is_some_and(|file| is_at_path(&file, &path)) {
            return Ok(());
        }
        self.file = None;
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let file = options.open(path)?;
        file.try_lock().map_err(|_| taken())?;
        self.file = Some(file);
        Ok(())
    }
}

fn taken() -> io::Error {
    io::Error::new(ErrorKind::ResourceBusy, "another agent is using it")
}

async fn keep_bound(socket: &ListeningSocket) -> io::Result<()> {
    if socket.is_in_place() {
        return Ok(());
    }
    if !socket.was_ever_bound() {
        return socket.bind();
    }
    // Two agents with one --records-dir must not take its socket from each other for ever.
    if socket.is_path_served().await {
        return Err(taken());
    }
    socket.bind().inspect(|()| {
        log::warn!("the socket {} was deleted, and has been created again", socket.path.display())
    })
}

async fn keep_in_folder(socket: &ListeningSocket, folder: &mut SocketFolder) -> io::Result<()> {
    folder.keep()?;
    keep_bound(socket).await
}

/// A second agent, or one without root, is not at fault for lacking the default folder.
fn without_control_socket(folder: &Path, error: &io::Error) -> SourceStatus {
    let detail = format!("no control socket in {}: {error}", folder.display());
    match error.kind() {
        ErrorKind::ResourceBusy => SourceStatus::disabled("in_use", detail),
        ErrorKind::PermissionDenied => SourceStatus::disabled("no_permission", detail),
        _ => SourceStatus::failed("unusable", detail),
    }
    .with_fix("the agent keeps trying, or you can set another --runtime-dir")
}

impl Sockets {
    /// Nothing is bound yet. The collector reports the state of the sockets while they are served.
    pub fn new(folder: &Path, shared: Option<&Path>) -> (Self, StatusRelay) {
        let for_records = |folder| ListeningSocket::new(folder, RECORDS_SOCKET, 0o666);
        let (relay, statuses) = StatusRelay::new(SOURCE);
        let shared = shared.filter(|shared| *shared != folder);
        let sockets = Self {
            control: ListeningSocket::new(folder, CONTROL_SOCKET, 0o600),
            records: for_records(folder),
            shared: shared.map(for_records),
            shared_folder: shared.map(SocketFolder::new),
            statuses,
            lock: RuntimeFolderLock { folder: SocketFolder::new(folder), file: None },
        };
        (sockets, relay)
    }

    /// A failure is not fatal, since the metrics do not depend on the sockets: this keeps trying.
    pub async fn serve(mut self, control: ControlServer, records: RecordsServer) -> Infallible {
        let keep_all_bound = async {
            loop {
                let own = [&self.control, &self.records];
                let shared = self.shared.as_ref().zip(self.shared_folder.as_mut());
                let status = bind_missing(&mut self.lock, own, shared).await;
                let is_healthy = status.state == SourceState::Healthy;
                self.statuses.offer(status);
                sleep(if is_healthy { CHECK_INTERVAL } else { BIND_RETRY_INTERVAL }).await;
            }
        };
        let serve_shared = async {
            let Some(socket) = &self.shared else { return std::future::pending().await };
            records.serve(socket).await
        };
        tokio::select! {
            never = keep_all_bound => never,
            never = control.serve(&self.control) => never,
            never = records.serve(&self.records) => never,
            never = serve_shared => never,
        }
    }
}

async fn bind_missing(
    lock: &mut RuntimeFolderLock,
    [control, records]: [&ListeningSocket; 2],
    shared: Option<(&ListeningSocket, &mut SocketFolder)>,
) -> SourceStatus {
    let bind_own = async {
        lock.keep()?;
        keep_bound(records).await?;
        keep_bound(control).await
    };
    if let Err(error) = bind_own.await {
        return without_control_socket(&lock.folder.path, &error);
    }
    if let Some((socket, folder)) = shared
        && let Err(error) = keep_in_folder(socket, folder).await
    {
        let detail = format!("no socket in --records-dir at {}: {error}", socket.path.display());
        return SourceStatus::degraded("records_dir_unusable", detail);
    }
    SourceStatus::healthy(format!("the control socket is ready in {}", lock.folder.path.display()))
}
