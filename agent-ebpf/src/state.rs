//! What the probes remember about the processes and threads that call the driver.

use agent_common::event::{Call, Origin, kind};
use agent_common::maps::{MAX_PROCESSES, MAX_THREADS, Process};
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;
use bytemuck::{Pod, Zeroable};

use crate::emit::{self, Wake, Writer, tally};
use crate::{sys, task};

#[btf_map]
pub static PROCESSES: HashMap<u32, Process, MAX_PROCESSES> = HashMap::new();

/// Keyed by root-namespace thread id. Only the thread itself touches its entry.
#[btf_map]
pub static THREADS: HashMap<u32, Thread, MAX_THREADS> = HashMap::new();

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    pub origin: Origin,
    /// Not 0 once a start event for this thread is in the ring.
    pub announced: u64,
    /// The stack pointer that `in_flight` will return with, or 0 when no call is in flight.
    pub return_stack: u64,
    pub in_flight: Call,
    pub writer: Writer,
}

impl Thread {
    /// Reports the call in flight, whose return will never be seen, without a result.
    #[inline(never)]
    pub fn abandon_call(&mut self) {
        self.return_stack = 0;
        self.writer.call(&self.in_flight);
    }
}

/// The current thread's entry, if it is ready for a call: the hot path.
#[inline(always)]
pub fn announced_thread() -> Option<&'static mut Thread> {
    sys::entry(&THREADS, &sys::root_ids().1).filter(|thread| thread.announced != 0)
}

/// Enters the current process and thread in the maps and tells the agent about them. Returns
/// whether `origin` could be filled in; the thread may have found no room even so.
#[inline(never)]
pub fn register(origin: &mut Origin) -> bool {
    let (root_pid, root_tid) = sys::root_ids();
    let mut wake = Wake::Later;
    if sys::entry(&PROCESSES, &root_pid).is_none()
        && let Some(process) = task::process(root_pid)
        && PROCESSES.insert(root_pid, process, BPF_NOEXIST.into()).is_ok()
    {
        // The agent has to read the new process's labels before it exits.
        wake = Wake::Now;
    }
    let Some(process) = sys::entry(&PROCESSES, &root_pid) else {
        tally!(process_map_full, ProcessMapFull);
        return false;
    };
    *origin = Origin { pid: process.pid, tid: task::visible_tid(), start_ns: process.start_ns };

    static BLANK: Thread = bytemuck::zeroed();
    let _ = THREADS.insert(root_tid, &BLANK, BPF_NOEXIST.into());
    let Some(thread) = sys::entry(&THREADS, &root_tid) else {
        tally!(thread_map_full, ThreadMapFull);
        return true;
    };
    thread.origin = *origin;
    thread.announced = emit::lifecycle(kind::START, origin, &process.comm, wake).into();
    true
}
