//! The current task's identity, read through offsets that the agent found in the kernel's BTF.

use agent_common::event::Comm;
use agent_common::maps::ProcessEntry;

use crate::sys::{self, read_kernel, setting};

/// `MAX_PID_NS_LEVEL`.
const DEEPEST_NAMESPACE: u64 = 32;

#[inline(always)]
pub fn leader(task: u64) -> Option<u64> {
    read_kernel(task + setting!(kernel.task_group_leader))
}

verified_once! {
    fn visible_id(task: u64) -> u32 {
        let pid = read_kernel(task + setting!(kernel.task_thread_pid));
        pid.and_then(number_in_agents_namespace).unwrap_or(0)
    }
}

/// `pid` is the address of a `struct pid`.
#[inline(always)]
pub fn number_in_agents_namespace(pid: u64) -> Option<u32> {
    let depth: u32 = read_kernel(pid + setting!(kernel.pid_level))?;
    for level in 0..=DEEPEST_NAMESPACE {
        if level > u64::from(depth) {
            break;
        }
        let upid = pid + setting!(kernel.pid_numbers) + level * setting!(kernel.upid_size);
        let namespace: u64 = read_kernel(upid + setting!(kernel.upid_ns))?;
        let inode: u32 = read_kernel(namespace + setting!(kernel.pid_namespace_inum))?;
        if u64::from(inode) == setting!(pid_namespace) {
            return read_kernel(upid + setting!(kernel.upid_nr));
        }
    }
    None
}

#[inline(always)]
pub fn tid_in_agents_namespace() -> u32 {
    visible_id(sys::current_task())
}

/// The process's name, which is its first thread's. Other threads often name themselves.
#[inline(always)]
pub fn process_name() -> Option<Comm> {
    read_kernel(leader(sys::current_task())? + setting!(kernel.task_comm))
}

/// Builds the map entry for the process that `task` belongs to.
#[inline(always)]
pub fn process(task: u64, root_pid: u32) -> Option<ProcessEntry> {
    let leader = leader(task)?;
    Some(ProcessEntry {
        start_ns: read_kernel(leader + setting!(kernel.task_start_boottime))?,
        pid: visible_id(leader),
        root_pid,
        ..ProcessEntry::default()
    })
}

/// Whether every thread of the process has begun to exit.
#[cfg(not(feature = "multi"))]
#[inline(always)]
pub fn process_is_ending() -> bool {
    read_kernel::<u64>(sys::current_task() + setting!(kernel.task_signal))
        .and_then(|signal| read_kernel::<i32>(signal + setting!(kernel.signal_live)))
        == Some(0)
}

/// A new task's id in the root pid namespace, if it is a process and not a thread.
#[cfg(not(feature = "multi"))]
#[inline(always)]
pub fn new_process_id(task: u64) -> Option<u32> {
    leader(task).filter(|leader| *leader == task)?;
    let pid: u64 = read_kernel(task + setting!(kernel.task_thread_pid))?;
    read_kernel(pid + setting!(kernel.pid_numbers) + setting!(kernel.upid_nr))
}

/// Whether the current process is one of the agent's children, which poll the driver.
#[cfg(not(feature = "multi"))]
#[inline(always)]
pub fn is_agents_child() -> bool {
    let parent =
        read_kernel(sys::current_task() + setting!(kernel.task_real_parent)).and_then(leader);
    parent.is_some_and(|parent| u64::from(visible_id(parent)) == setting!(agent_pid))
}
