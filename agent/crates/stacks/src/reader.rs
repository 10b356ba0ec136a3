//! Shares a bounded number of child processes among all who ask for stacks.

use std::collections::HashMap;
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use warpwatch_model::process::ProcfsId;
use warpwatch_model::stack::ProcessStack;
use warpwatch_runtime::killed_children::KilledChildren;
use warpwatch_runtime::sys::lock;

use crate::child_handle::{self, ChildOutcome};
use crate::protocol::{ChildRequest, STACK_CHILD_COMMAND};
use crate::target::StackTarget;

const MAX_CHILDREN: usize = 4;
/// A child that waits for a tenant's file system may outlive its kill. No more are left behind.
const MAX_STUCK_CHILDREN: usize = 16;
/// The frames of one call's targets take this much memory at most, in equal shares.
const FRAME_BYTES_PER_READ: usize = 16 << 20;
const FRAME_BYTES_PER_PROCESS: usize = 2 << 20;
/// A child gets this long even if many targets wait behind it.
const SHORTEST_TURN: Duration = Duration::from_secs(1);

/// Clones share their limits.
#[derive(Clone)]
pub struct StackReader(Arc<SharedChildren>);

struct SharedChildren {
    command: Box<dyn Fn(ProcfsId) -> Command + Send + Sync>,
    running: Mutex<usize>,
    one_has_ended: Condvar,
    /// The children that were killed and have not exited, by the process that they were reading.
    killed: Mutex<HashMap<ProcfsId, KilledChildren>>,
}

/// The right to run one child.
struct ChildPermit<'a>(&'a SharedChildren);

impl Drop for ChildPermit<'_> {
    fn drop(&mut self) {
        *lock(&self.0.running) -= 1;
        self.0.one_has_ended.notify_all();
    }
}

impl Default for StackReader {
    fn default() -> Self {
        Self::with_command(|_| {
            // This path still works after an upgrade has replaced the file.
            let mut command = Command::new("/proc/self/exe");
            command.arg0("warpwatch").arg(STACK_CHILD_COMMAND);
            command
        })
    }
}

impl StackReader {
    fn with_command(command: impl Fn(ProcfsId) -> Command + Send + Sync + 'static) -> Self {
        Self(Arc::new(SharedChildren {
            command: Box::new(command),
            running: Mutex::new(0),
            one_has_ended: Condvar::new(),
            killed: Mutex::default(),
        }))
    }

    /// Blocks for `limit` at most, and returns one result for each target, in their order. A process
    /// that could not be read has no threads, and a caveat that says why.
    pub fn read(&self, targets: &[StackTarget], limit: Duration) -> Vec<ProcessStack> {
        let deadline = Instant::now() + limit.saturating_sub(2 * child_handle::EXIT_LIMIT);
        let frame_bytes = FRAME_BYTES_PER_PROCESS.min(FRAME_BYTES_PER_READ / targets.len().max(1));
        let results: Vec<_> = targets.iter().map(|_| OnceLock::new()).collect();
        let next = AtomicUsize::new(0);
        let work = || {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(target) = targets.get(index) else { return };
                let request =
                    ChildRequest { id: target.id, calls: target.calls.clone(), frame_bytes };
                let turns_left = (targets.len() - index).div_ceil(MAX_CHILDREN) as u32;
                results[index].get_or_init(|| self.0.read_one(&request, deadline, turns_left));
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..targets.len().min(MAX_CHILDREN) {
                // The calling thread does the work of a helper that could not be started.
                let _ = std::thread::Builder::new().name("stacks".into()).spawn_scoped(scope, work);
            }
            work();
        });
        let stacks = results.into_iter().map(|result| result.into_inner().unwrap_or_default());
        let label = |(stack, target): (ProcessStack, &StackTarget)| ProcessStack {
            pid: target.id.pid,
            comm: target.comm.clone(),
            workload: target.workload.clone(),
            ..stack
        };
        stacks.zip(targets).map(label).collect()
    }
}

impl SharedChildren {
    fn read_one(&self, request: &ChildRequest, deadline: Instant, turns_left: u32) -> ProcessStack {
        let permit = self.acquire(deadline);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let refusal = match permit {
            Some(_) => self.stuck_children_forbid(request.id),
            None => Some("it was not read, because the time ran out before its turn"),
        };
        let stack = match refusal {
            Some(why) => ProcessStack { caveats: vec![why.to_owned()], ..ProcessStack::default() },
            None => {
                // A child that hangs must leave time for the targets behind it.
                let left = deadline.saturating_duration_since(Instant::now());
                let turn = (left / turns_left).max(SHORTEST_TURN).min(left);
                let ChildOutcome { stack, running } =
                    child_handle::run((self.command)(request.id), request, turn);
                if let Some(child) = running {
                    self.kill(request.id, child);
                }
                stack
            }
        };
        ProcessStack { timestamp_seconds: now.as_secs_f64(), ..stack }
    }

    fn acquire(&self, deadline: Instant) -> Option<ChildPermit<'_>> {
        let limit = deadline.checked_duration_since(Instant::now())?;
        let is_full = |running: &mut usize| *running >= MAX_CHILDREN;
        let waited = self.one_has_ended.wait_timeout_while(lock(&self.running), limit, is_full);
        let (mut running, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            return None;
        }
        *running += 1;
        Some(ChildPermit(self))
    }

    fn kill(&self, id: ProcfsId, child: Child) {
        lock(&self.killed).entry(id).or_default().kill(child);
        // Most children die at once, and would otherwise be zombies until the next read.
        child_handle::await_exit(|| {
            lock(&self.killed).get_mut(&id).is_none_or(KilledChildren::have_all_exited)
        });
    }

    /// Says why no child may be started for this process, if that is so.
    fn stuck_children_forbid(&self, id: ProcfsId) -> Option<&'static str> {
        let mut killed = lock(&self.killed);
        killed.retain(|_, children| !children.have_all_exited());
        if killed.contains_key(&id) {
            Some("it was not read, because an earlier read of it is still stuck in the kernel")
        } else if killed.len() >= MAX_STUCK_CHILDREN {
            Some("it was not read, because too many earlier reads are still stuck in the kernel")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EARLY: &str = r#"echo '{"is_final":false,"stack":{"threads":[{"name":"early"}]}}'"#;
    const FINAL: &str = r#"echo '{"is_final":true,"stack":{"threads":[{"name":"final"}]}}'"#;

    /// The child for a target runs the script whose index is the target's pid.
    fn reader_with(scripts: Vec<String>) -> (StackReader, Vec<StackTarget>) {
        let target = |pid| StackTarget {
            id: ProcfsId { pid, start_ticks: 0 },
            comm: format!("process {pid}"),
            workload: Default::default(),
            calls: Vec::new(),
        };
        let targets = (0..scripts.len() as u32).map(target).collect();
        let reader = StackReader::with_command(move |id| {
            let mut command = Command::new("sh");
            command.arg("-c").arg(format!("cat >/dev/null; {}", scripts[id.pid as usize]));
            command
        });
        (reader, targets)
    }

    #[test]
    fn a_child_that_hangs_crashes_or_babbles_costs_only_its_own_stack() {
        let hang = "exec sleep 600";
        let cases = [
            (hang.to_owned(), None, "its stacks could not be read in"),
            (hang.to_owned(), None, "its stacks could not be read in"),
            (hang.to_owned(), None, "its stacks could not be read in"),
            (format!("{EARLY}; {hang}"), Some("early"), "its native frames could not be read in"),
            (format!("{EARLY}; kill -9 $$"), Some("early"), "SIGKILL"),
            ("echo nonsense".to_owned(), None, "malformed"),
            (format!("head -c 9000000 /dev/zero; {hang}"), None, "too long"),
            (format!("{EARLY}; {FINAL}"), Some("final"), ""),
        ];
        let (reader, targets) = reader_with(cases.iter().map(|case| case.0.clone()).collect());
        let (began, limit) = (Instant::now(), Duration::from_secs(6));
        let stacks = reader.read(&targets, limit);
        assert!(began.elapsed() < limit && stacks.len() == cases.len());
        for ((stack, target), (_, thread, caveat)) in stacks.iter().zip(&targets).zip(cases) {
            assert_eq!((stack.pid, &stack.comm), (target.id.pid, &target.comm));
            assert_eq!(stack.threads.first().map(|thread| &*thread.name), thread, "{stack:?}");
            assert_eq!(stack.caveats.is_empty(), caveat.is_empty(), "{stack:?}");
            assert!(stack.caveats.concat().contains(caveat), "{stack:?}");
        }
        sim::eventually(|| {
            anyhow::ensure!(
                lock(&reader.0.killed).values_mut().all(KilledChildren::have_all_exited)
            );
            Ok(())
        })
        .unwrap();
    }

    #[test]
    fn all_callers_share_the_children_and_each_returns_by_its_own_limit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().display();
        let held = format!("touch {path}/$$; until [ -e {path}/go ]; do sleep 0.05; done; {FINAL}");
        let (reader, targets) = reader_with(vec![held; MAX_CHILDREN + 1]);
        let started = || folder.path().read_dir().unwrap().count();
        std::thread::scope(|scope| {
            let first = scope.spawn(|| reader.read(&targets[1..], sim::PATIENCE));
            sim::eventually(|| {
                anyhow::ensure!(started() == MAX_CHILDREN);
                Ok(())
            })
            .unwrap();
            let second = reader.clone().read(&targets[..1], Duration::from_millis(500));
            assert!(second[0].caveats[0].contains("before its turn") && started() == MAX_CHILDREN);
            std::fs::write(folder.path().join("go"), "").unwrap();
            assert!(first.join().unwrap().iter().all(|stack| stack.threads.len() == 1));
        });
        assert_eq!(reader.read(&targets[..1], sim::PATIENCE)[0].threads.len(), 1);
    }
}
