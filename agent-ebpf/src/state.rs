//! Finds the calling thread and process in the maps, and adds them at their first call.

use agent_common::event::{Lifecycle, Origin, kind};
use agent_common::maps::{ProcessEntry, ThreadEntry};
use aya_ebpf::bindings::BPF_NOEXIST;

use crate::emit::{self, Wake, increment};
use crate::task_maps::{PROCESSES, THREADS};
use crate::{fast_path, sys, task};

/// The result of looking up the calling thread.
pub enum Caller {
    Known(&'static mut ThreadEntry),
    /// The call is reported, but without a result or a context.
    ThreadMapFull,
    /// The call cannot be attributed to a process, and is counted as lost.
    ProcessMapFull,
}

#[inline(always)]
pub fn current_thread() -> Option<&'static mut ThreadEntry> {
    let thread = sys::entry(&THREADS, &sys::root_ids().1)?;
    fast_path::close(thread);
    Some(thread)
}

/// Fills in `origin`, and adds the thread to the maps at its first call. `thread` is the result of
/// [`current_thread`].
#[inline(always)]
pub fn caller(thread: Option<&'static mut ThreadEntry>, origin: &mut Origin) -> Caller {
    if let Some(thread) = thread.filter(|thread| thread.announced != 0) {
        *origin = thread.origin;
        return Caller::Known(thread);
    }
    let (root_pid, root_tid) = sys::root_ids();
    announce(root_pid, root_tid, register(root_pid, root_tid));
    if let Some(thread) = sys::entry(&THREADS, &root_tid) {
        *origin = thread.origin;
        return Caller::Known(thread);
    }
    let Some(process) = sys::entry(&PROCESSES, &root_pid) else { return Caller::ProcessMapFull };
    *origin = Origin { tid: task::tid_in_agents_namespace(), ..first_thread(process) };
    Caller::ThreadMapFull
}

/// The origin that stands for a whole process: its main thread, whose tid is the pid.
#[inline(always)]
pub fn first_thread(process: &ProcessEntry) -> Origin {
    Origin { pid: process.pid, tid: process.pid, start_ns: process.start_ns }
}

verified_once! {
    /// Adds the current process and thread to the maps. Returns 1 at the process's first call.
    fn register(root_pid: u32, root_tid: u32) -> u32 {
        let Some(process) = find_or_add_process(sys::current_task(), root_pid) else {
            increment!(process_map_full, ProcessMapFull);
            return 0;
        };
        let is_first_call = process.has_called == 0;
        if is_first_call {
            process.comm = task::process_name().unwrap_or_default();
            process.has_called = 1;
        }
        static ZEROED: ThreadEntry = bytemuck::zeroed();
        let _ = THREADS.insert(root_tid, &ZEROED, BPF_NOEXIST.into());
        let Some(thread) = sys::entry(&THREADS, &root_tid) else {
            increment!(thread_map_full, ThreadMapFull);
            return 0;
        };
        thread.origin = Origin { tid: task::tid_in_agents_namespace(), ..first_thread(process) };
        is_first_call.into()
    }
}

verified_once! {
    /// Writes the current thread's start event. This is separate from `register` because a chain of
    /// BPF calls has only 512 bytes of stack.
    fn announce(root_pid: u32, root_tid: u32, is_first_call: u32) -> u32 {
        let Some(process) = sys::entry(&PROCESSES, &root_pid) else { return 0 };
        let Some(thread) = sys::entry(&THREADS, &root_tid) else { return 0 };
        let mut start = Lifecycle { kind: kind::START, origin: thread.origin, comm: process.comm, ..Lifecycle::default() };
        // The agent has to read a new process's labels before it exits.
        let wake = if is_first_call != 0 { Wake::Now } else { Wake::Later };
        thread.announced = emit::lifecycle(&mut start, wake).into();
        0
    }
}

/// Returns the entry of the process that `task` belongs to, or `None` if the map is full.
#[inline(always)]
pub fn find_or_add_process(task: u64, root_pid: u32) -> Option<&'static mut ProcessEntry> {
    if sys::entry(&PROCESSES, &root_pid).is_none() {
        let _ = PROCESSES.insert(root_pid, task::process(task, root_pid)?, BPF_NOEXIST.into());
    }
    sys::entry(&PROCESSES, &root_pid)
}
