//! Keeps child processes that were killed until they can be reaped. A child that is stuck in a
//! driver does not die, so a blocking wait for it could last for ever.

use std::process::Child;

use rustix::process::{Pid, Signal};

/// While this many children are stuck, callers start no new one, which would only get stuck too.
const MAX_STUCK: usize = 2;

#[derive(Default)]
pub struct KilledChildren(Vec<Child>);

impl KilledChildren {
    /// Kills the child and its process group. The child must be the leader of a group of its own.
    pub fn kill(&mut self, mut child: Child) {
        // Once a child has been waited for, its pid may belong to another process.
        if matches!(child.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.kill();
            self.0.push(child);
        }
    }

    /// Forgets the children that have exited, without waiting for the others.
    pub fn reap(&mut self) {
        self.0.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    }

    pub fn have_all_exited(&mut self) -> bool {
        self.reap();
        self.0.is_empty()
    }

    pub fn has_too_many_stuck(&mut self) -> bool {
        self.reap();
        self.0.len() >= MAX_STUCK
    }
}
