//! Reads the status, the user and the process group of a process that is ending. A short one may be
//! gone from /proc before the agent looks, and only its parent is told its status.

use agent_common::event::ExitDetails;

use crate::sys::{self, read_kernel, setting};
use crate::task;

/// `SIGNAL_GROUP_EXIT`, which `exit_group` and a fatal signal set.
const GROUP_EXIT: u32 = 4;
/// `PIDTYPE_PGID`, an index into an array of pointers.
const PROCESS_GROUP_INDEX: u64 = 2;

#[inline(always)]
pub fn read() -> ExitDetails {
    let status = wait_status();
    ExitDetails {
        flags: ExitDetails::HAS_UID | status.map_or(0, |_| ExitDetails::HAS_STATUS),
        wait_status: status.unwrap_or(0),
        uid: sys::real_uid(),
        process_group: visible_process_group(sys::current_task()),
    }
}

/// This chooses as the kernel's `wait_task_zombie` does. The last thread's own code can differ from
/// the process's.
#[inline(always)]
fn wait_status() -> Option<u32> {
    let task = Some(sys::current_task()).filter(|_| setting!(kernel.exit_status.task_code) != 0)?;
    let signal: u64 = read_kernel(task + setting!(kernel.task_signal))?;
    let flags: u32 = read_kernel(signal + setting!(kernel.exit_status.signal_flags))?;
    if flags & GROUP_EXIT != 0 {
        read_kernel(signal + setting!(kernel.exit_status.signal_group_code))
    } else {
        read_kernel(task::leader(task)? + setting!(kernel.exit_status.task_code))
    }
}

verified_once! {
    fn visible_process_group(task: u64) -> u32 {
        process_group(task).unwrap_or(0)
    }
}

#[inline(always)]
fn process_group(task: u64) -> Option<u32> {
    let pids = Some(setting!(kernel.signal_pids)).filter(|offset| *offset != 0)?;
    let signal: u64 = read_kernel(task + setting!(kernel.task_signal))?;
    task::number_in_agents_namespace(read_kernel(signal + pids + 8 * PROCESS_GROUP_INDEX)?)
}
