//! Looks at a thread's stack for signs that it is no longer in a call whose return is awaited.

use std::io::Read as _;
use std::os::unix::fs::FileExt as _;
use std::time::Duration;

use agent_common::event::Origin;
use procfs::process::Process;
use warpwatch_model::process::ProcessId;

use crate::abandonable;
use crate::process::procfs_id;

const SLEEP_LIMIT: Duration = Duration::from_millis(20);
const SMALLEST_PAGE: u64 = 4096;

/// Where a call in flight will return to.
#[derive(Clone, Copy)]
pub struct CallFrame {
    /// The stack pointer that the call returns with.
    pub return_stack: u64,
    /// The address that the call put on the stack, or 0 if that is not known.
    pub return_address: u64,
}

/// Whether the call is certainly over. The thread is not stopped, and any doubt counts as no.
pub fn has_left_call(thread: Origin, frame: CallFrame) -> bool {
    let pid = thread.pid.cast_signed();
    let read = move || {
        let id = ProcessId::from(thread).procfs_id();
        let process = Process::new(pid).ok().filter(|process| procfs_id(process) == Some(id))?;
        // The stack grows down, so a thread inside the call is below the place where that began.
        let is_above =
            stack_pointer(&process, thread.tid).is_some_and(|now| now > frame.return_stack);
        Some(is_above || is_frame_overwritten(&process, thread.tid, frame) == Some(true))
    };
    abandonable::run(pid, SLEEP_LIMIT, read) == Ok(Some(true))
}

/// The kernel shows it only while the thread sleeps, as the last word but one.
fn stack_pointer(process: &Process, tid: u32) -> Option<u64> {
    let mut line = String::new();
    process.open_relative(format!("task/{tid}/syscall")).ok()?.read_to_string(&mut line).ok()?;
    u64::from_str_radix(line.split_whitespace().nth_back(1)?.strip_prefix("0x")?, 16).ok()
}

/// The return address stays, unless a return probe replaces it with that of the kernel's trampoline,
/// which is at the start of a page. On arm64 the address is in a register, and the callee chooses where to save it.
fn is_frame_overwritten(process: &Process, tid: u32, frame: CallFrame) -> Option<bool> {
    if !cfg!(target_arch = "x86_64") {
        return None;
    }
    let mut word = [0; 8];
    let memory = process.open_relative(format!("task/{tid}/mem")).ok()?;
    memory.read_exact_at(&mut word, frame.return_stack.checked_sub(8)?).ok()?;
    let address = u64::from_ne_bytes(word);
    let is_intact = address == frame.return_address || address.is_multiple_of(SMALLEST_PAGE);
    Some(address == 0 || !is_intact)
}
