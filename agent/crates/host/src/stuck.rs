//! Finds the processes that hold their mmap lock and do not let it go.

use std::fs::File;
use std::io::Read as _;
use std::time::{Duration, Instant};

use crate::abandonable::{self, stuck_pids};
use crate::mappings::all_pids;

/// A healthy job holds its mmap lock for a while when it pins or unmaps gigabytes.
pub const STUCK_AFTER: Duration = Duration::from_secs(3);
const SLEEP_LIMIT: Duration = Duration::from_millis(200);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Tries the lock of every process. If one is held, this takes up to [`STUCK_AFTER`].
pub fn find_stuck_processes() -> Vec<i32> {
    has_locked_memory_map(all_pids());
    let deadline = Instant::now() + STUCK_AFTER;
    while !stuck_pids().is_empty() && Instant::now() < deadline {
        std::thread::sleep(CHECK_INTERVAL);
    }
    stuck_pids()
}

/// Whether any of these processes holds its mmap lock now, and does not soon let it go.
pub fn has_locked_memory_map(pids: impl Iterator<Item = i32>) -> bool {
    // One byte of the environment is the cheapest read that takes the lock. A read that hangs
    // shows among the stuck pids, and no other outcome matters.
    let read = |pid| File::open(format!("/proc/{pid}/environ"))?.read(&mut [0]);
    abandonable::run_for_each(pids, SLEEP_LIMIT, read).iter().any(|(_, outcome)| outcome.is_err())
}
