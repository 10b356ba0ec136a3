//! Runs the reads that take another process's mmap lock, so that the caller can give up on them.
//!
//! A job that hangs in a driver or on a network file system can hold that lock for good. A read of
//! its `environ`, `maps` or `map_files` then sleeps in the kernel, where only a fatal signal ends
//! it. So each calling thread has one worker thread for these reads, and replaces a worker that is
//! stuck. `comm`, `cgroup`, `stat` and `status` do not take the lock, and are read directly.

use std::cell::Cell;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SendError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use procfs::FromRead as _;
use procfs::process::Stat;
use warpwatch_runtime::sys;

/// A read is abandoned when its worker is asleep at this many checks in a row. A plain time limit
/// would also abandon a read that is only long, or that waits for a CPU, and would do so each time.
const CHECKS_ASLEEP: u32 = 2;
/// With this many workers stuck, no read is started until one of them ends.
const MAX_STUCK_WORKERS: usize = 128;

/// All callers share this list, so that only one of them waits for each stuck process.
static STUCK_WORKERS: Mutex<Vec<StuckWorker>> = Mutex::new(Vec::new());

thread_local! {
    static IDLE_WORKER: Cell<Option<Worker>> = const { Cell::new(None) };
}

/// A read was abandoned, or was not started. Its result is unknown, and a later try may succeed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReadBlocked;

struct StuckWorker {
    /// The process that the worker is reading.
    pid: i32,
    thread: JoinHandle<()>,
}

/// A thread that runs reads. It ends when `reads` is dropped and its last read has returned.
struct Worker {
    reads: SyncSender<Box<dyn FnOnce() + Send>>,
    thread: JoinHandle<()>,
    /// The thread's own `stat` file, which it lacks if /proc is of an unrelated pid namespace.
    stat_path: Option<PathBuf>,
}

impl Worker {
    /// Takes the calling thread's idle worker, or starts one.
    fn take() -> Result<Self, ReadBlocked> {
        if stuck_pids().len() >= MAX_STUCK_WORKERS {
            return Err(ReadBlocked);
        }
        IDLE_WORKER.take().or_else(Self::spawn).ok_or(ReadBlocked)
    }

    /// Keeps the worker for the next read, unless it is stuck in a read of a process.
    fn release(self, stuck_pid: Option<i32>) {
        match stuck_pid {
            None => IDLE_WORKER.set(Some(self)),
            Some(pid) => sys::lock(&STUCK_WORKERS).push(StuckWorker { pid, thread: self.thread }),
        }
    }

    fn spawn() -> Option<Self> {
        let (reads, queue) = sync_channel::<Box<dyn FnOnce() + Send>>(1);
        let (path_sender, path) = sync_channel(1);
        let serve = move || {
            let folder = std::fs::read_link("/proc/thread-self").ok();
            let _ = path_sender.send(folder.map(|own| Path::new("/proc").join(own).join("stat")));
            queue.into_iter().for_each(|read| read());
        };
        let thread = std::thread::Builder::new().name("proc-reader".into()).spawn(serve).ok()?;
        Some(Self { reads, thread, stat_path: path.recv().ok()? })
    }

    fn is_runnable(&self) -> bool {
        let stat = self.stat_path.as_ref().and_then(|path| Stat::from_file(path).ok());
        stat.is_some_and(|stat| stat.state == 'R')
    }

    fn wait_for<T>(&self, result: &Receiver<T>, sleep_limit: Duration) -> Result<T, ReadBlocked> {
        let mut checks_asleep = 0;
        while checks_asleep < CHECKS_ASLEEP {
            match result.recv_timeout(sleep_limit / CHECKS_ASLEEP) {
                Ok(value) => return Ok(value),
                Err(RecvTimeoutError::Timeout) if self.is_runnable() => checks_asleep = 0,
                Err(_) => checks_asleep += 1,
            }
        }
        result.try_recv().map_err(|_| ReadBlocked)
    }
}

/// The processes for which an abandoned read has still not returned.
pub fn stuck_pids() -> Vec<i32> {
    let mut workers = sys::lock(&STUCK_WORKERS);
    workers.retain(|worker| !worker.thread.is_finished());
    workers.iter().map(|worker| worker.pid).collect()
}

/// Runs a read of this process's files, and abandons it once it has slept for `sleep_limit`. It
/// fails at once while an earlier read of the process is still stuck.
pub fn run<T: Send + 'static>(
    pid: i32,
    sleep_limit: Duration,
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ReadBlocked> {
    if stuck_pids().contains(&pid) {
        return Err(ReadBlocked);
    }
    run_keeping_late_result(pid, sleep_limit, read, drop)
}

/// Runs a read that is made only once, so it starts even if another read of the process is stuck.
/// If it is abandoned and returns later, the worker hands its result to `take_late`.
pub fn run_keeping_late_result<T: Send + 'static>(
    pid: i32,
    sleep_limit: Duration,
    read: impl FnOnce() -> T + Send + 'static,
    take_late: impl FnOnce(T) + Send + 'static,
) -> Result<T, ReadBlocked> {
    let worker = Worker::take()?;
    // The channel has no buffer, so a result goes either to the caller or to `take_late`.
    let (result_sender, result) = sync_channel(0);
    let read_and_answer = move || {
        if let Err(SendError(late)) = result_sender.send(read()) {
            take_late(late);
        }
    };
    worker.reads.send(Box::new(read_and_answer)).map_err(|_| ReadBlocked)?;
    let outcome = worker.wait_for(&result, sleep_limit);
    worker.release(outcome.is_err().then_some(pid));
    outcome
}

/// Does what [`run`] does for each process. The worker goes from one read to the next without
/// waiting for the caller, which matters on a host with thousands of processes.
pub fn run_for_each<T: Send + 'static>(
    pids: impl Iterator<Item = i32>,
    sleep_limit: Duration,
    read: impl Fn(i32) -> T + Clone + Send + 'static,
) -> Vec<(i32, Result<T, ReadBlocked>)> {
    let already_stuck = stuck_pids();
    let (skipped, mut unread): (VecDeque<_>, VecDeque<_>) =
        pids.partition(|pid| already_stuck.contains(pid));
    let mut outcomes = Vec::new();
    while !unread.is_empty()
        && let Ok(worker) = Worker::take()
    {
        let (result_sender, results) = sync_channel(unread.len());
        let (batch, read) = (unread.clone(), read.clone());
        // An abandoned worker stops at its next result, which nobody receives.
        let read_all =
            move || drop(batch.into_iter().try_for_each(|pid| result_sender.send(read(pid))));
        if worker.reads.send(Box::new(read_all)).is_err() {
            break;
        }
        let mut stuck_pid = None;
        while stuck_pid.is_none()
            && let Some(pid) = unread.pop_front()
        {
            let outcome = worker.wait_for(&results, sleep_limit);
            stuck_pid = outcome.is_err().then_some(pid);
            outcomes.push((pid, outcome));
        }
        worker.release(stuck_pid);
    }
    outcomes.extend(skipped.into_iter().chain(unread).map(|pid| (pid, Err(ReadBlocked))));
    outcomes
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    const LIMIT: Duration = Duration::from_millis(200);

    #[test]
    fn a_worker_is_reused_until_it_is_stuck_and_its_process_is_then_left_alone() {
        let (stuck_pid, other_pid) = (-1, -2);
        let worker_of = |pid| run(pid, LIMIT, || std::thread::current().id());
        let first = worker_of(stuck_pid).unwrap();
        assert_eq!(worker_of(other_pid), Ok(first));

        let (unblock, blocked) = sync_channel::<()>(1);
        assert_eq!(run(stuck_pid, LIMIT, move || blocked.recv()), Err(ReadBlocked));
        assert_eq!(worker_of(stuck_pid), Err(ReadBlocked));
        assert!(worker_of(other_pid).is_ok_and(|second| second != first));

        drop(unblock);
        sim::eventually(|| worker_of(stuck_pid).map_err(|_| anyhow::anyhow!("stuck"))).unwrap();
    }

    #[test]
    fn an_abandoned_read_that_returns_later_still_gives_its_result() {
        let ((unblock, blocked), (late_sender, late)) = (sync_channel(1), sync_channel(1));
        let take_late = move |result| late_sender.send(result).unwrap();
        assert_eq!(
            run_keeping_late_result(-4, LIMIT, move || blocked.recv(), take_late),
            Err(ReadBlocked)
        );
        unblock.send(7).unwrap();
        assert_eq!(late.recv(), Ok(Ok(7)));
    }

    #[test]
    fn a_scan_goes_on_past_a_stuck_process_and_does_not_read_it_again() {
        static LOCK: Mutex<()> = Mutex::new(());
        let held = LOCK.lock().unwrap();
        let read = |pid: i32| {
            if pid == -11 {
                drop(LOCK.lock());
            }
            -pid
        };
        let scan = || run_for_each([-10, -11, -12].into_iter(), LIMIT, read);
        assert_eq!(scan(), [(-10, Ok(10)), (-11, Err(ReadBlocked)), (-12, Ok(12))]);
        assert_eq!(scan(), [(-10, Ok(10)), (-12, Ok(12)), (-11, Err(ReadBlocked))]);
        assert_eq!(stuck_pids().iter().filter(|pid| **pid == -11).count(), 1);
        drop(held);
    }

    #[test]
    fn a_read_that_is_only_long_is_not_abandoned() {
        let end = Instant::now() + 2 * LIMIT;
        assert_eq!(run(-3, LIMIT, move || while Instant::now() < end {}), Ok(()));
    }
}
