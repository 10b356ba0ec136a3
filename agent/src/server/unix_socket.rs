//! A listening Unix socket that says who connects, and removes its file when it is dropped.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The process at the other end of a connection, as the kernel reports it.
#[derive(Clone, Copy)]
pub struct SocketPeer {
    pub user: u32,
    /// This is 0 if the process is outside the agent's pid namespace.
    pub pid: u32,
}

pub struct ListeningSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl ListeningSocket {
    pub fn bind(folder: &Path, name: &str, mode: u32) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let path = folder.join(name);
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        // Anyone may have connected before the mode is set, so the servers check each peer too.
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        Ok(Self { listener, path })
    }

    pub async fn accept(&self) -> (UnixStream, SocketPeer) {
        loop {
            if let Ok((stream, _)) = self.listener.accept().await
                && let Ok(credentials) = stream.peer_cred()
            {
                let pid = credentials.pid().unwrap_or(0).cast_unsigned();
                return (stream, SocketPeer { user: credentials.uid(), pid });
            }
            sleep(ACCEPT_RETRY_INTERVAL).await;
        }
    }
}

impl Drop for ListeningSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
