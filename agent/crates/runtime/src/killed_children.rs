//! Killed children. One that is stuck in a driver cannot be waited for, and cannot die either.

use std::process::Child;

use rustix::process::{Pid, Signal};

/// With this many stuck, no new one is started.
const MAX_STUCK: usize = 2;

#[derive(Default)]
pub struct KilledChildren(Vec<Child>);

impl KilledChildren {
    /// Also kills its process group, which each child has for itself.
    pub fn kill(&mut self, mut child: Child) {
        // Once a child has been waited for, its number may be another's.
        if matches!(child.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.kill();
            self.0.push(child);
        }
    }

    pub fn reap(&mut self) {
        self.0.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    }

    pub fn is_empty(&mut self) -> bool {
        self.reap();
        self.0.is_empty()
    }

    pub fn is_full(&mut self) -> bool {
        !self.is_empty() && self.0.len() >= MAX_STUCK
    }
}
