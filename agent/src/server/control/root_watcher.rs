//! Reports to the engine when the process that a profile or a trace was opened for has exited.
//!
//! The probes report exits too, but they may be off or paused, and the trace of a killed
//! `trace run` would then stay open. A pidfd needs no probes.
//!
//! The report cannot cut off a child that was forked just before the exit. The fork is in the ring
//! by then, and the engine drains the ring before it decides whether a recording is over.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::net::unix::pipe;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use warpwatch_model::messages::{Answer, Input, Query};
use warpwatch_model::process::ProcfsId;

use crate::engine_handle::EngineHandle;

/// A recording can expire without any request, so a watcher also asks about it this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

pub struct RootWatcher {
    pub engine: EngineHandle,
    pub recordings_changed: Arc<Notify>,
    pub recording_id: String,
    pub root: ProcfsId,
}

impl RootWatcher {
    /// Ends when the root has exited or the recording has closed, so the engine's limit on open
    /// recordings also bounds the pidfds.
    pub async fn run(self) {
        let root = self.root;
        let mut exit = pin!(wait_for_exit(root));
        loop {
            // This is made before the query, so that a change during the query is not missed.
            let changed = self.recordings_changed.notified();
            match self.engine.ask(Query::RecordingStart { id: self.recording_id.clone() }).await {
                Some(Answer::Refused(_)) => return,
                Some(_) => tokio::select! {
                    () = &mut exit => break,
                    () = changed => {}
                    () = sleep(RECHECK_INTERVAL) => {}
                },
                // A stuck engine may not have opened the recording yet, and would ignore the exit.
                None => sleep(RECHECK_INTERVAL).await,
            }
        }
        // `send` waits while the engine's queue is full, which the servers' thread must not do.
        let sink = self.engine.sink.clone();
        spawn_blocking(move || sink.send(Input::RootExited(root)));
    }
}

async fn wait_for_exit(process: ProcfsId) {
    let pidfd = open_pidfd(process.pid);
    // The pid may have been given out again since it was looked up. If /proc still shows the same
    // start time after the pidfd was opened, the pidfd refers to the right process.
    while is_in_procfs(process).await {
        if let Ok(pidfd) = &pidfd
            && pidfd.readable().await.is_ok()
        {
            return;
        }
        // A seccomp filter may forbid pidfds, and then /proc is polled.
        sleep(RECHECK_INTERVAL).await;
    }
}

/// A pidfd becomes readable when its process has exited. It is wrapped as a pipe that is never
/// read, because tokio's `AsyncFd` cannot be made without `unsafe`.
fn open_pidfd(pid: u32) -> io::Result<pipe::Receiver> {
    let pid = Pid::from_raw(pid.cast_signed()).ok_or(io::ErrorKind::InvalidInput)?;
    pipe::Receiver::from_owned_fd_unchecked(pidfd_open(pid, PidfdFlags::empty())?)
}

/// Whether /proc has a process with this pid and this start time.
async fn is_in_procfs(process: ProcfsId) -> bool {
    !matches!(spawn_blocking(move || warpwatch_host::user_of(process)).await, Ok(None))
}
