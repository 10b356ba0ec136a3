//! Follows whether a process is getting on with its work, and which of its threads does the work.

use std::time::Duration;

use agent_common::event::{Call, direction};
use warpwatch_model::cuda::Api;
use warpwatch_model::probes::EntryRegisters;
use warpwatch_model::snapshot::{BlockedCall, Download, WorkHistory};

use crate::classified_call::{CallKind, ClassifiedCall};

/// Copies and memsets are progress if one second has this many of them, or this many bytes. Less
/// may be a side thread's heartbeat, which goes on while the job hangs.
const BUSY_SECOND_CALLS: u64 = 30;
const BUSY_SECOND_BYTES: u64 = 32 << 20;
/// A smaller copy to the host is a result, such as the loss, and no part of a checkpoint.
const TENSOR_BYTES: u64 = 1 << 20;
/// A checkpoint may launch a few kernels at its start and for each tensor, to convert it.
const MAX_LAUNCHES_IN_DOWNLOAD: u64 = 64;
const MAX_LAUNCHES_PER_TENSOR: u64 = 4;
const MAX_THREADS: usize = 8;
/// A time this long without a launch is a pause in the work.
pub const LAUNCH_PAUSE: Duration = Duration::from_secs(1);

struct LaunchingThread {
    tid: u32,
    launches: u64,
    /// The launches of the whole process, as of this thread's last.
    process_launches: u64,
}

/// The copies and memsets of the latest second that had any.
#[derive(Default)]
struct TransferSecond {
    began: Duration,
    calls: u64,
    bytes: u64,
}

#[derive(Default)]
pub struct ProgressTracker {
    pub history: WorkHistory,
    /// The first launch after the latest pause.
    pub run_began: Duration,
    /// The last launch before that pause.
    paused_at: Option<Duration>,
    /// When the table is full, a new thread replaces the one that has launched least.
    threads: Vec<LaunchingThread>,
    second: TransferSecond,
}

impl ProgressTracker {
    /// `at` is when the call was made, and `tid` is 0 if its thread is not known.
    #[inline(always)]
    pub fn note(&mut self, call: &ClassifiedCall, tid: u32, at: Duration) {
        let took = Duration::from_nanos(call.duration_ns);
        let totals = &mut self.history.totals;
        match call.kind {
            CallKind::Launch(_) | CallKind::GraphLaunch => self.note_launch(call, tid, at),
            CallKind::Copy { direction, .. } => self.note_copy(call, direction, at),
            CallKind::Memset => self.note_transfer(call, 0, at),
            CallKind::Wait => {
                totals.waited += took;
                self.note_return(at, took);
            }
            CallKind::Allocate(_) => totals.allocations += call.count,
            CallKind::Load | CallKind::Compile(_) => totals.compilations += call.count,
            _ => {}
        }
    }

    fn note_launch(&mut self, call: &ClassifiedCall, tid: u32, at: Duration) {
        self.note_progress(call, at);
        let history = &mut self.history;
        if history.last_launch.is_none_or(|last| at >= last + LAUNCH_PAUSE) {
            self.paused_at = history.last_launch;
            self.run_began = at;
        }
        history.totals.launches += call.count;
        history.first_launch.get_or_insert(at);
        history.last_launch = history.last_launch.max(Some(at));
        history.last_submission = history.last_submission.max(Some(at));
        // Launches are counted in batches, so those from before a download can arrive after it.
        if at > history.download.began {
            history.download.launches_since += call.count;
            let allowed =
                MAX_LAUNCHES_IN_DOWNLOAD + MAX_LAUNCHES_PER_TENSOR * history.download.copies;
            if history.download.launches_since > allowed {
                history.download = Download::default();
            }
        }

        let process_launches = history.totals.launches;
        if let Some(thread) = self.threads.iter_mut().find(|thread| thread.tid == tid) {
            thread.launches += call.count;
            thread.process_launches = process_launches;
            return;
        }
        if self.threads.len() == MAX_THREADS {
            self.threads.sort_by_key(|thread| std::cmp::Reverse(thread.launches));
            self.threads.pop();
        }
        self.threads.push(LaunchingThread { tid, launches: call.count, process_launches });
    }

    /// A batch of launches is noted with the time of its last, so a run may have begun before that.
    pub fn note_batch_start(&mut self, at: Duration) {
        if Some(at) > self.paused_at {
            self.run_began = self.run_began.min(at);
        }
    }

    fn note_copy(&mut self, call: &ClassifiedCall, direction: u8, at: Duration) {
        let took = Duration::from_nanos(call.duration_ns);
        let bytes = call.amount_done().unwrap_or(0);
        // A copy of unknown size may be a large one.
        self.note_transfer(call, call.amount.unwrap_or(BUSY_SECOND_BYTES), at);
        self.note_return(at, took);
        let history = &mut self.history;
        history.last_submission = history.last_submission.max(Some(at));
        if direction != direction::DEVICE_TO_HOST {
            history.totals.uploaded_bytes = history.totals.uploaded_bytes.saturating_add(bytes);
            return;
        }
        history.totals.waited += took;
        if bytes >= TENSOR_BYTES {
            let download = &mut history.download;
            if download.bytes == 0 {
                *download = Download { began: at, ..Download::default() };
            }
            download.bytes = download.bytes.saturating_add(bytes);
            download.copies += call.count;
            download.last_copy = at + took;
        }
    }

    fn note_progress(&mut self, call: &ClassifiedCall, at: Duration) {
        if Some(at) >= self.history.last_progress {
            self.history.last_progress = Some(at);
            self.history.untimed_call = call.api.filter(|_| call.result.is_none()).map(Api::name);
        }
    }

    /// A long wait that ends shows that the GPU has finished something, although NVML's last
    /// reading still says that it is busy.
    fn note_return(&mut self, at: Duration, took: Duration) {
        if took >= Duration::from_secs(1) && Some(at + took) > self.history.last_progress {
            self.history.last_progress = Some(at + took);
            self.history.untimed_call = None;
        }
    }

    fn note_transfer(&mut self, call: &ClassifiedCall, bytes: u64, at: Duration) {
        let second = &mut self.second;
        if at.saturating_sub(second.began) > Duration::from_secs(1) {
            *second = TransferSecond { began: at, ..TransferSecond::default() };
        }
        second.calls += call.count;
        second.bytes = second.bytes.saturating_add(bytes);
        if second.calls >= BUSY_SECOND_CALLS || second.bytes >= BUSY_SECOND_BYTES {
            self.note_progress(call, at);
        }
    }

    /// Describes a call in flight. It is `None` for an ioctl or a custom metric's function.
    pub fn blocked_call(&self, call: &Call, registers: EntryRegisters) -> Option<BlockedCall> {
        let thread = self.threads.iter().find(|thread| thread.tid == call.origin.tid);
        let launches_then = thread.map_or(0, |thread| thread.process_launches);
        Some(BlockedCall {
            api: Api::get(call.api)?,
            tid: call.origin.tid,
            registers,
            began: Duration::from_nanos(call.time_ns),
            own_launches: thread.map_or(0, |thread| thread.launches),
            launches_of_others: self.history.totals.launches - launches_then,
        })
    }
}
