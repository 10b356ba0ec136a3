//! A library's file, as the threads that attach and remove its links share it.

use std::fs::File;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use warpwatch_runtime::sys;

/// Each look reads a file of every user, so its answer is used for this long.
const LOCK_CHECK_LIFETIME: Duration = Duration::from_millis(100);

/// Numbers the libraries in the order that they were attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LibraryId(pub u64);

#[derive(Default)]
struct KnownUsers {
    pids: Vec<i32>,
    unlocked_at: Option<Instant>,
}

/// Whoever holds one of the file's switched links holds this too, so none is left once it is gone.
pub struct SharedFile {
    pub file: File,
    users: Mutex<KnownUsers>,
}

impl SharedFile {
    pub fn new(file: File) -> Self {
        Self { file, users: Mutex::default() }
    }

    pub fn set_users(&self, pids: Vec<i32>) {
        sys::lock(&self.users).pids = pids;
    }

    /// To attach or remove a uprobe, the kernel takes the mmap lock of each process that maps the
    /// file, and holds up every fork on the host meanwhile. So a held lock puts every change off.
    pub fn may_change_links(&self) -> bool {
        let users = sys::lock(&self.users);
        if users.unlocked_at.is_some_and(|at| at.elapsed() < LOCK_CHECK_LIFETIME) {
            return true;
        }
        let pids = users.pids.clone();
        drop(users);
        let is_unlocked = !warpwatch_host::has_locked_memory_map(pids.into_iter());
        sys::lock(&self.users).unlocked_at = is_unlocked.then(Instant::now);
        is_unlocked
    }
}
