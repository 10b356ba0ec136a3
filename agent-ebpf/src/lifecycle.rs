//! Exec and exit. Raw tracepoints need no tracefs. They fire for every task on the host, and
//! for one that never called the driver they end after two failed lookups.

use agent_common::event::{Origin, kind};
use agent_common::maps::Process;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::diagnostics::{self, Note};
use crate::emit::{self, Wake};
use crate::state::{PROCESSES, THREADS};
use crate::{sys, task};

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn process_exec(context: RawTracePointContext) -> u32 {
    let Some(process) = sys::entry(&PROCESSES, &sys::root_ids().0) else { return 0 };
    // The other threads have exited. This one took the first thread's id if it had another.
    let tid_before_exec: u32 = context.arg(1);
    forget_thread(tid_before_exec);
    if let Some(comm) = task::process_name() {
        process.comm = comm;
    }
    report(kind::EXEC, process);
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn process_exit(_: RawTracePointContext) -> u32 {
    let (root_pid, root_tid) = sys::root_ids();
    forget_thread(root_tid);
    let Some(&mut process) = sys::entry(&PROCESSES, &root_pid) else { return 0 };
    // Several threads can see the process ending. The one that removes it reports it.
    if task::process_is_ending() && PROCESSES.remove(root_pid).is_ok() {
        report(kind::EXIT, &process);
    }
    0
}

#[inline(always)]
fn forget_thread(root_tid: u32) {
    let Some(thread) = sys::entry(&THREADS, &root_tid) else { return };
    if thread.return_stack != 0 {
        diagnostics::log(Note::ThreadEndedInCall);
        thread.abandon_call();
    }
    let _ = THREADS.remove(root_tid);
}

#[inline(always)]
fn report(kind: u8, process: &Process) {
    let origin = Origin { pid: process.pid, tid: process.pid, start_ns: process.start_ns };
    emit::lifecycle(kind, &origin, &process.comm, Wake::Later);
}
