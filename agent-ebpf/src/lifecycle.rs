//! Fork, exec and exit. Raw tracepoints need no tracefs. They fire for every task on the host,
//! and for one that never called the driver they end after a failed lookup or two.

use agent_common::event::{Lifecycle, kind};
use agent_common::maps::{Process, watch};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::diagnostics::{self, Note};
use crate::emit::{self, Wake};
use crate::task_maps::{PROCESSES, THREADS};
use crate::watched::{self, WATCHED};
use crate::{cgroups, shortcut, state, sys, task};

/// A child keeps its parent's kernel handles.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn process_fork(context: RawTracePointContext) -> u32 {
    let task: u64 = context.arg(1);
    if watched::limit() != watch::NOT {
        watch_child(task);
    }
    let Some(parent) = sys::entry(&PROCESSES, &sys::root_ids().0) else { return 0 };
    if let Some(child) = task::new_process_id(task).and_then(|pid| state::remember(task, pid)) {
        let mut event =
            Lifecycle { parent: state::first_thread(parent), ..about(kind::FORK, child) };
        emit::lifecycle(&mut event, Wake::Later);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn process_exec(context: RawTracePointContext) -> u32 {
    let root_pid = sys::root_ids().0;
    let Some(process) = sys::entry(&PROCESSES, &root_pid) else { return 0 };
    // The other threads have exited. This one took the first thread's id if it had another.
    forget_thread(context.arg(1));
    if process.has_called == 0 {
        // A child that never called the driver is now a program with no tie to it, so tracking ends.
        emit::lifecycle(&mut about(kind::EXIT, process), Wake::Later);
        let _ = PROCESSES.remove(root_pid);
    } else {
        process.comm = task::process_name().unwrap_or_default();
        emit::lifecycle(&mut about(kind::EXEC, process), Wake::Later);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn process_exit(_: RawTracePointContext) -> u32 {
    let (root_pid, root_tid) = sys::root_ids();
    forget_thread(root_tid);
    if watched::limit() != watch::NOT && task::process_is_ending() {
        end_watch();
    }
    let Some(&mut process) = sys::entry(&PROCESSES, &root_pid) else { return 0 };
    // Several threads can see the process ending. The one that removes it reports it.
    if task::process_is_ending() && PROCESSES.remove(root_pid).is_ok() {
        if process.has_called != 0 {
            cgroups::report(&about(kind::CGROUPS, &process));
        }
        emit::lifecycle(&mut about(kind::EXIT, &process), Wake::Later);
    }
    0
}

#[inline(always)]
fn watch_child(task: u64) -> Option<()> {
    let child = task::process(task, task::new_process_id(task)?)?;
    let parent = task::process(sys::current_task(), 0)?;
    let level = *sys::entry(&WATCHED, &parent.pid)?;
    // Without room it is still reported, and the agent says that its record may have gaps.
    let _ = WATCHED.insert(child.pid, level, 0);
    let parent = state::first_thread(&parent);
    emit::lifecycle(&mut Lifecycle { parent, ..about(kind::WATCHED_FORK, &child) }, Wake::Later);
    Some(())
}

#[inline(always)]
fn end_watch() -> Option<()> {
    let process = task::process(sys::current_task(), 0)?;
    WATCHED.remove(process.pid).ok()?;
    emit::lifecycle(&mut about(kind::WATCHED_EXIT, &process), Wake::Later);
    Some(())
}

#[inline(always)]
fn forget_thread(root_tid: u32) {
    let Some(thread) = sys::entry(&THREADS, &root_tid) else { return };
    if thread.return_stack != 0 {
        diagnostics::log(Note::ThreadEndedInCall);
        state::abandon_call(thread);
    }
    shortcut::give_up(thread);
    let _ = THREADS.remove(root_tid);
}

#[inline(always)]
fn about(kind: u8, process: &Process) -> Lifecycle {
    Lifecycle {
        kind,
        origin: state::first_thread(process),
        comm: process.comm,
        ..Lifecycle::default()
    }
}
