//! Attributes one process's host-side time, from its first call to its last, to activities such as
//! launching, copying and waiting.

use std::collections::HashSet;
use std::ops::Range;

use agent_common::event::direction;
use serde::Serialize;
use warpwatch_model::capture::{Outcome, Span, SpanDetail, SpanKind, StringId};

/// A framework takes tens of microseconds between two launches, so a gap this long is other work.
const LONG_GAP_NS: u64 = 1_000_000;
/// A compiler that runs as a separate program shows only as a gap this long, and then a load.
const COMPILER_GAP_NS: u64 = 50_000_000;
/// A launch that takes this long has blocked on a full GPU queue.
const BLOCKED_LAUNCH_NS: u64 = 500_000;
/// Every real link is faster. A copy that takes longer than this rate and [`COPY_SETUP_NS`] explain
/// has waited for kernels.
const SLOWEST_BYTES_PER_NS: u64 = 1;
const COPY_SETUP_NS: u64 = 20_000;

/// A process's time by activity: `u64` for nanoseconds, or `f64` for shares of its active time.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TimeBreakdown<T> {
    /// The time in launches, and in the short gaps between calls.
    pub launching: T,
    pub copying: T,
    pub waiting: T,
    /// The time in compilations and module loads.
    pub compiling: T,
    /// The time in long gaps that end with a copy to the GPU.
    pub before_input: T,
    /// The time in all other long gaps.
    pub elsewhere: T,
    pub other_calls: T,
}

/// How one process used its time, with the counts that the verdict's rules need.
#[derive(Debug, Default)]
pub(super) struct TimeUse {
    ns: TimeBreakdown<u64>,
    start_ns: u64,
    /// The end of the process's last call.
    pub end_ns: u64,
    pub launches: u64,
    /// How many long gaps ended with a copy to the GPU.
    pub input_gaps: u64,
    /// How many gaps of at least [`COMPILER_GAP_NS`] ended with a load.
    pub compiler_gaps: u64,
    /// The total length of those gaps.
    pub compiler_gap_ns: u64,
    /// How many submissions have no known duration.
    pub untimed: u64,
    /// The times from the end of each submission to the start of the next.
    pub gaps_ns: Vec<u64>,
}

impl TimeUse {
    /// `spans` are one process's, in order of their starts. Only time within `window_ns` counts,
    /// and time in which the calls of several threads overlap counts once.
    pub fn of(spans: &[&Span], window_ns: Range<u64>) -> Self {
        let submitters: HashSet<_> =
            spans.iter().filter(|span| span.kind.is_submission()).map(|span| span.tid).collect();
        // A helper thread that only waits says nothing about what limits the job.
        let is_helper_wait = |span: &Span| {
            span.kind == SpanKind::Wait && !submitters.is_empty() && !submitters.contains(&span.tid)
        };
        let mut calls = spans
            .iter()
            .filter(|span| span.tid != 0 && span.kind != SpanKind::Ioctl && !is_helper_wait(span))
            .peekable();
        let clamp = |time: u64| time.clamp(window_ns.start, window_ns.end);
        let start_ns = calls.peek().map_or(window_ns.start, |first| clamp(first.start_ns));
        let mut time = Self { start_ns, end_ns: start_ns, ..Self::default() };
        let mut queue = GpuQueue::default();
        let mut last_submission_end_ns = None;
        // Long gaps add up here until the next submission or load shows what they were for.
        let mut unattributed_ns = 0;
        for call in calls {
            let gap_ns = clamp(call.start_ns).saturating_sub(time.end_ns);
            let call_ns = clamp(call.end_ns()).saturating_sub(time.end_ns + gap_ns);
            time.end_ns += gap_ns + call_ns;
            if gap_ns >= LONG_GAP_NS {
                unattributed_ns += gap_ns;
            } else {
                time.ns.launching += gap_ns;
            }
            if call.kind.is_submission() || call.kind == SpanKind::Load {
                time.attribute_gap(std::mem::take(&mut unattributed_ns), call);
            }
            if call.kind.is_submission() {
                if let Some(last_ns) = last_submission_end_ns {
                    time.gaps_ns.push(call.start_ns.saturating_sub(last_ns));
                }
                last_submission_end_ns = last_submission_end_ns.max(Some(call.end_ns()));
                time.untimed += u64::from(call.outcome == Outcome::ReturnNotSeen);
            }
            time.attribute_call(call, call_ns, &mut queue);
        }
        time.ns.elsewhere += unattributed_ns;
        time
    }

    fn attribute_gap(&mut self, gap_ns: u64, next: &Span) {
        let is_input = matches!(
            next.detail,
            SpanDetail::Transfer { direction: direction::HOST_TO_DEVICE, .. }
        );
        if gap_ns > 0 && is_input {
            self.input_gaps += 1;
            self.ns.before_input += gap_ns;
            return;
        }
        if gap_ns >= COMPILER_GAP_NS && next.kind == SpanKind::Load {
            self.compiler_gaps += 1;
            self.compiler_gap_ns += gap_ns;
        }
        self.ns.elsewhere += gap_ns;
    }

    /// `call_ns` is the part of the call's duration that no earlier call overlaps.
    fn attribute_call(&mut self, call: &Span, call_ns: u64, queue: &mut GpuQueue) {
        let ns = &mut self.ns;
        match (call.kind, call.detail) {
            (SpanKind::Launch | SpanKind::GraphLaunch | SpanKind::Memset, _) => {
                self.launches += u64::from(call.kind != SpanKind::Memset);
                let is_first =
                    call.kind == SpanKind::Launch && queue.kernels_seen.insert(call.name);
                if call.duration_ns < BLOCKED_LAUNCH_NS || call.kind == SpanKind::GraphLaunch {
                    ns.launching += call_ns;
                } else if is_first {
                    // A kernel's first launch may be slow because it loads the kernel.
                    ns.other_calls += call_ns;
                } else {
                    ns.waiting += call_ns;
                }
                queue.pending = PendingWork::Kernels;
            }
            (SpanKind::Copy, SpanDetail::Transfer { bytes, blocks_until_done, .. }) => {
                if queue.pending == PendingWork::Kernels {
                    let slowest_copy_ns =
                        COPY_SETUP_NS.saturating_add(bytes.unwrap_or(0) / SLOWEST_BYTES_PER_NS);
                    ns.copying += call_ns.min(slowest_copy_ns);
                    ns.waiting += call_ns.saturating_sub(slowest_copy_ns);
                } else {
                    ns.copying += call_ns;
                    queue.pending = PendingWork::OnlyCopies;
                }
                if blocks_until_done {
                    queue.pending = PendingWork::Nothing;
                }
            }
            (SpanKind::Wait, _) => {
                // With kernels in the queue, nothing shows how much of a wait was for copies.
                if queue.pending == PendingWork::OnlyCopies {
                    ns.copying += call_ns;
                } else {
                    ns.waiting += call_ns;
                }
                queue.pending = PendingWork::Nothing;
            }
            (SpanKind::Load | SpanKind::Compile, _) => ns.compiling += call_ns,
            _ => ns.other_calls += call_ns,
        }
    }

    /// Returns the time from the process's first call to the end of its last.
    pub fn active_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    /// Returns `None` if the process had no active time.
    pub fn shares(&self) -> Option<TimeBreakdown<f64>> {
        let share = |ns: u64| ns as f64 / self.active_ns() as f64;
        (self.active_ns() > 0).then(|| TimeBreakdown {
            launching: share(self.ns.launching),
            copying: share(self.ns.copying),
            waiting: share(self.ns.waiting),
            compiling: share(self.ns.compiling),
            before_input: share(self.ns.before_input),
            elsewhere: share(self.ns.elsewhere),
            other_calls: share(self.ns.other_calls),
        })
    }
}

/// What the calls so far imply about the work that the process has given to the GPU.
#[derive(Default)]
struct GpuQueue {
    pending: PendingWork,
    /// The names of the kernels that have been launched at least once.
    kernels_seen: HashSet<StringId>,
}

/// What the GPU may still have to do.
#[derive(Clone, Copy, Default, PartialEq)]
enum PendingWork {
    Nothing,
    OnlyCopies,
    /// This is assumed at first, because work from before the profile may still be queued.
    #[default]
    Kernels,
}
