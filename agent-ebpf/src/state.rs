//! What the probes remember about the processes and threads that call the driver.

use agent_common::event::{Lifecycle, Origin, kind};
use agent_common::maps::{Process, Thread};
use aya_ebpf::bindings::BPF_NOEXIST;

use crate::emit::{self, Wake, tally};
use crate::task_maps::{PROCESSES, THREADS};
use crate::{sys, task};

pub enum Caller {
    Known(&'static mut Thread),
    /// The thread map is full, so its calls have no result and no context.
    WithoutEntry,
    /// The process map is full.
    Unknown,
}

#[inline(always)]
pub fn current_thread() -> Option<&'static mut Thread> {
    let thread = sys::entry(&THREADS, &sys::root_ids().1)?;
    #[cfg(feature = "multi")]
    crate::shortcut::revoke(thread);
    Some(thread)
}

/// Takes [`current_thread`], makes its entry at the thread's first call, and fills in `origin`.
#[inline(always)]
pub fn caller(thread: Option<&'static mut Thread>, origin: &mut Origin) -> Caller {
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
    let Some(process) = sys::entry(&PROCESSES, &root_pid) else { return Caller::Unknown };
    *origin = Origin { tid: task::visible_tid(), ..first_thread(process) };
    Caller::WithoutEntry
}

#[inline(always)]
pub fn first_thread(process: &Process) -> Origin {
    Origin { pid: process.pid, tid: process.pid, start_ns: process.start_ns }
}

verified_once! {
    /// Enters the current process and thread in the maps. Returns 1 at the process's first call.
    fn register(root_pid: u32, root_tid: u32) -> u32 {
        let Some(process) = remember(sys::current_task(), root_pid) else {
            tally!(process_map_full, ProcessMapFull);
            return 0;
        };
        let is_first_call = process.has_called == 0;
        if is_first_call {
            process.comm = task::process_name().unwrap_or_default();
            process.has_called = 1;
        }
        static BLANK: Thread = bytemuck::zeroed();
        let _ = THREADS.insert(root_tid, &BLANK, BPF_NOEXIST.into());
        let Some(thread) = sys::entry(&THREADS, &root_tid) else {
            tally!(thread_map_full, ThreadMapFull);
            return 0;
        };
        thread.origin = Origin { tid: task::visible_tid(), ..first_thread(process) };
        is_first_call.into()
    }
}

verified_once! {
    /// Tells the agent about the current thread. This is apart from `register` because a chain of
    /// calls has only 512 bytes of stack.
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

/// The entry of the process that `task` belongs to, made if there is room.
#[inline(always)]
pub fn remember(task: u64, root_pid: u32) -> Option<&'static mut Process> {
    if sys::entry(&PROCESSES, &root_pid).is_none() {
        let _ = PROCESSES.insert(root_pid, task::process(task, root_pid)?, BPF_NOEXIST.into());
    }
    sys::entry(&PROCESSES, &root_pid)
}

/// Reports the call in flight, whose return will never be seen, without a result.
#[inline(always)]
pub fn abandon_call(thread: &mut Thread) {
    thread.return_stack = 0;
    emit::rare_call(&mut thread.writer, &thread.in_flight);
}
