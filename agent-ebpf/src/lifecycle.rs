//! Reports forks, execs and exits, from raw tracepoints, which need no tracefs. These fire for
//! every task on the host. For a task that never called the driver they end after one or two failed
//! lookups.

use agent_common::event::{Lifecycle, kind};
use agent_common::maps::{ProcessEntry, watch};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::diagnostics::{self, LogMessage};
use crate::emit::{self, Wake};
use crate::task_maps::{PROCESSES, THREADS};
use crate::watched::{self, WATCHED};
use crate::{cgroups, exit_details, fast_path, state, sys, task, unreturned};

/// Reports the children of traced processes, because a child inherits its parent's kernel handles.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn process_fork(context: RawTracePointContext) -> u32 {
    let task: u64 = context.arg(1);
    if watched::limit() != watch::OFF {
        watch_child(task);
    }
    let Some(parent) = sys::entry(&PROCESSES, &sys::root_ids().0) else { return 0 };
    if let Some(child) =
        task::new_process_id(task).and_then(|pid| state::find_or_add_process(task, pid))
    {
        let mut event =
            Lifecycle { parent: state::first_thread(parent), ..event_for(kind::FORK, child) };
        emit::lifecycle(&mut event, Wake::Later);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn process_exec(context: RawTracePointContext) -> u32 {
    let root_pid = sys::root_ids().0;
    let Some(process) = sys::entry(&PROCESSES, &root_pid) else { return 0 };
    // An exec ends the other threads and gives this one the process's id, so its entry is under the
    // old id, which is the tracepoint's second argument.
    remove_thread(context.arg(1));
    if process.has_called == 0 {
        // This child never called the driver, and the exec has dropped what it inherited, so stop
        // tracking it.
        emit::lifecycle(&mut event_for(kind::EXIT, process), Wake::Later);
        let _ = PROCESSES.remove(root_pid);
    } else {
        process.comm = task::process_name().unwrap_or_default();
        emit::lifecycle(&mut event_for(kind::EXEC, process), Wake::Later);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn process_exit(_: RawTracePointContext) -> u32 {
    let (root_pid, root_tid) = sys::root_ids();
    remove_thread(root_tid);
    if watched::limit() != watch::OFF && task::process_is_ending() {
        end_watch();
    }
    let Some(&mut process) = sys::entry(&PROCESSES, &root_pid) else { return 0 };
    // Several threads can see the process ending. The one that removes it reports it.
    if task::process_is_ending() && PROCESSES.remove(root_pid).is_ok() {
        let mut event = event_for(kind::CGROUPS, &process);
        *event.exit_details_mut() = exit_details::read();
        if process.has_called != 0 {
            cgroups::report(&event);
        }
        event.kind = kind::EXIT;
        emit::lifecycle(&mut event, Wake::Later);
    }
    0
}

#[inline(always)]
fn watch_child(task: u64) -> Option<()> {
    let child = task::process(task, task::new_process_id(task)?)?;
    let parent = task::process(sys::current_task(), 0)?;
    let level = *sys::entry(&WATCHED, &parent.pid)?;
    // If the map is full, the fork is still reported, and the agent says that its recording may
    // have gaps.
    let _ = WATCHED.insert(child.pid, level, 0);
    let parent = state::first_thread(&parent);
    emit::lifecycle(
        &mut Lifecycle { parent, ..event_for(kind::WATCHED_FORK, &child) },
        Wake::Later,
    );
    Some(())
}

#[inline(always)]
fn end_watch() -> Option<()> {
    let process = task::process(sys::current_task(), 0)?;
    WATCHED.remove(process.pid).ok()?;
    emit::lifecycle(&mut event_for(kind::WATCHED_EXIT, &process), Wake::Later);
    Some(())
}

#[inline(always)]
fn remove_thread(root_tid: u32) {
    let Some(thread) = sys::entry(&THREADS, &root_tid) else { return };
    if thread.return_stack != 0 {
        diagnostics::log(LogMessage::ThreadEndedInCall);
    }
    fast_path::release(thread);
    unreturned::make_way(thread, u64::MAX);
    let _ = THREADS.remove(root_tid);
}

#[inline(always)]
fn event_for(kind: u8, process: &ProcessEntry) -> Lifecycle {
    Lifecycle {
        kind,
        origin: state::first_thread(process),
        comm: process.comm,
        ..Lifecycle::default()
    }
}
