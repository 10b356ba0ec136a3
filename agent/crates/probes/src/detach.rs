//! Removes probes on threads of their own, because that takes seconds with classic links.

use std::fs::File;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::same_file::is_same_file;
use crate::user_share;

/// No library is discovered while this many are pending. One user can reach 191, by releasing 128
/// files while 63 are pending, and that has to leave room for others.
const MAX_PENDING: usize = 256;
const STUCK_USER_CHECK_INTERVAL: Duration = Duration::from_millis(250);

struct Detachment {
    /// The thread owns the file, so that it is closed as soon as its probes are gone.
    file: Weak<File>,
    first_mapper_uid: Option<u32>,
    thread: JoinHandle<()>,
    /// Whether it began by waiting for a stuck process, and so may never end.
    is_deferred: bool,
}

/// The files whose probes are being removed.
#[derive(Default)]
pub struct Detachments(Vec<Detachment>);

impl Detachments {
    /// Runs `detach` on a new thread, or drops it here if no thread can be started.
    ///
    /// To remove a uprobe, the kernel takes the mmap lock of each process that maps the file, and
    /// holds up every fork on the host meanwhile. So the thread first waits for `stuck_users`.
    pub fn start(
        &mut self,
        file: Arc<File>,
        first_mapper_uid: Option<u32>,
        stuck_users: Vec<i32>,
        detach: impl FnOnce() + Send + 'static,
    ) {
        let has_stuck_user =
            move || warpwatch_host::stuck_pids().iter().any(|pid| stuck_users.contains(pid));
        let is_deferred = has_stuck_user();
        if is_deferred {
            log::warn!("the probes on a library stay until a stuck process that uses it recovers");
        }
        let weak_file = Arc::downgrade(&file);
        let wait_and_detach = move || {
            while is_deferred && has_stuck_user() {
                std::thread::sleep(STUCK_USER_CHECK_INTERVAL);
            }
            detach();
            drop(file);
        };
        if let Ok(thread) = std::thread::Builder::new().name("detach".into()).spawn(wait_and_detach)
        {
            self.0.push(Detachment { file: weak_file, first_mapper_uid, thread, is_deferred });
        }
    }

    pub fn forget_finished(&mut self) {
        self.0.retain(|detachment| !detachment.thread.is_finished());
    }

    fn unfinished(&self) -> impl Iterator<Item = &Detachment> {
        self.0.iter().filter(|detachment| !detachment.thread.is_finished())
    }

    pub fn count(&self) -> usize {
        self.unfinished().count()
    }

    /// Whether this user's pending detachments are few enough for it to get another library.
    pub fn has_room_for(&self, uid: Option<u32>) -> bool {
        let holders = self.unfinished().map(|detachment| detachment.first_mapper_uid);
        user_share::has_room(uid, holders, MAX_PENDING)
    }

    pub fn contains(&self, file: &File) -> bool {
        let mut files = self.unfinished().filter_map(|detachment| detachment.file.upgrade());
        files.any(|detaching| is_same_file(&detaching, file))
    }

    /// Waits for every detachment that no stuck process holds up.
    pub fn join_all_but_deferred(&mut self) {
        for detachment in self.0.extract_if(.., |detachment| !detachment.is_deferred) {
            let _ = detachment.thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;

    use super::*;

    #[test]
    fn one_users_pending_detachments_hold_up_only_that_user() -> std::io::Result<()> {
        let (file, gate) = (Arc::new(tempfile::tempfile()?), Arc::new(RwLock::new(())));
        let closed_gate = gate.write();
        let mut detachments = Detachments::default();
        for pending in 1..=191 {
            let gate = gate.clone();
            detachments.start(file.clone(), Some(1), Vec::new(), move || drop(gate.read()));
            assert_eq!(detachments.has_room_for(Some(1)), pending < 64);
            assert!(detachments.has_room_for(Some(2)));
        }
        drop(closed_gate);
        detachments.join_all_but_deferred();
        Ok(())
    }
}
