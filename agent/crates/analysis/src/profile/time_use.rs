//! Attributes one process's host-side time, from its first call to its last, to activities such as
//! launching, copying and waiting.

use std::collections::HashSet;
use std::ops::Range;

use serde::Serialize;
use warpwatch_model::capture::{Capture, Outcome, Span, SpanDetail, SpanKind, StringId};

use super::gpu_track::{GpuTrack, LONG_GAP_NS, is_input};

/// A compiler that runs as a separate program shows only as a gap this long, and then a load.
const COMPILER_GAP_NS: u64 = 50_000_000;
/// A launch takes a few microseconds, so one that takes this long has blocked on a full queue. It
/// then takes as long as the GPU needs for one kernel.
const BLOCKED_LAUNCH_NS: u64 = 30_000;
/// Copies to pageable memory reach 4 to 12 GB/s, and pinned ones more. A copy behind kernels that
/// takes longer than this rate and [`COPY_SETUP_NS`] explain has waited for them.
const USUAL_BYTES_PER_NS: u64 = 6;
/// Every real link is faster.
const SLOWEST_BYTES_PER_NS: u64 = 1;
const COPY_SETUP_NS: u64 = 20_000;
/// A data loader that takes this long has stalled.
pub(super) const STALL_NS: u64 = 1_000_000_000;

/// A process's time by activity: `u64` for nanoseconds, or `f64` for shares.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TimeBreakdown<T> {
    /// The time in launches, and in the short gaps that lead to one.
    pub launching: T,
    pub copying: T,
    pub waiting: T,
    /// The time in compilations and module loads.
    pub compiling: T,
    /// The time in long gaps that end with a copy to the GPU.
    pub before_input: T,
    /// The time in all other gaps.
    pub elsewhere: T,
    pub other_calls: T,
}

impl TimeBreakdown<u64> {
    pub(super) fn shares_of(&self, total_ns: u64) -> TimeBreakdown<f64> {
        let share = |ns: u64| ns as f64 / total_ns as f64;
        TimeBreakdown {
            launching: share(self.launching),
            copying: share(self.copying),
            waiting: share(self.waiting),
            compiling: share(self.compiling),
            before_input: share(self.before_input),
            elsewhere: share(self.elsewhere),
            other_calls: share(self.other_calls),
        }
    }
}

/// Picks one field of a [`TimeBreakdown`].
type Activity = fn(&mut TimeBreakdown<u64>) -> &mut u64;

/// How one process used its time, with the counts that the verdict's rules need.
#[derive(Debug, Default)]
pub(super) struct TimeUse {
    ns: TimeBreakdown<u64>,
    /// The part of each activity during which the GPU's track, if there is one, has no work.
    pub gpu_idle_ns: TimeBreakdown<u64>,
    pub start_ns: u64,
    /// The end of the process's last call.
    pub end_ns: u64,
    /// The time for which its data loader stalled before its first call and after its last.
    pub outer_stall_ns: u64,
    pub launches: u64,
    /// How many long gaps ended with a copy to the GPU.
    pub input_gaps: u64,
    /// The length of those that began with all queued work done, so that the GPU had none.
    pub unhidden_input_ns: u64,
    /// The part of the waiting that would be copying on the slowest link.
    pub maybe_copying_ns: u64,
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
    /// `spans` are one process's, in order of their starts. Only time within the profile counts,
    /// and time in which the calls of several threads overlap counts once.
    pub fn of(capture: &Capture, spans: &[&Span], track: Option<&GpuTrack>) -> Self {
        let submitters: HashSet<_> =
            spans.iter().filter(|span| span.kind.is_submission()).map(|span| span.tid).collect();
        // A helper thread that only waits or polls says nothing about what limits the job.
        let is_helper = |span: &Span| {
            matches!(span.kind, SpanKind::Wait | SpanKind::Other)
                && !submitters.is_empty()
                && !submitters.contains(&span.tid)
        };
        let mut calls = spans
            .iter()
            .filter(|span| span.tid != 0 && span.kind != SpanKind::Ioctl && !is_helper(span))
            .peekable();
        let clamp = |time: u64| time.clamp(capture.info.start_ns, capture.info.end_ns);
        let start_ns = clamp(calls.peek().map_or(0, |first| first.start_ns));
        let mut walk = CallWalk {
            capture,
            track,
            time: Self { start_ns, end_ns: start_ns, ..Self::default() },
            pending: PendingWork::Kernels,
            kernels_seen: HashSet::new(),
            last_submission_end_ns: None,
            gap: Vec::new(),
            long_gaps: Vec::new(),
        };
        for call in calls {
            let start_ns = clamp(call.start_ns).max(walk.time.end_ns);
            walk.add_call(call, start_ns..clamp(call.end_ns()).max(start_ns));
        }
        for gap in std::mem::take(&mut walk.gap).iter().chain(&std::mem::take(&mut walk.long_gaps))
        {
            walk.spend(|ns| &mut ns.elsewhere, gap);
        }
        walk.time
    }

    /// Adds a stall of the data loader at either end of the profile, which no gap between calls shows.
    pub fn with_outer_stall(mut self, capture: &Capture, fetches_ns: &[Range<u64>]) -> Self {
        let within = |from: u64, to: u64| -> u64 {
            fetches_ns.iter().map(|ns| ns.end.min(to).saturating_sub(ns.start.max(from))).sum()
        };
        let outer_ns =
            within(capture.info.start_ns, self.start_ns) + within(self.end_ns, capture.info.end_ns);
        // An imported trace is judged by its GPU's track, which has all of its time.
        if !capture.has_all_gpu_work
            && self.calling_ns() > 0
            && outer_ns > self.calling_ns().min(STALL_NS)
        {
            self.outer_stall_ns = outer_ns;
            self.ns.elsewhere += outer_ns;
        }
        self
    }

    /// Returns the time from the process's first call to the end of its last.
    pub fn calling_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    /// Returns the time that is shared out.
    pub fn active_ns(&self) -> u64 {
        self.calling_ns() + self.outer_stall_ns
    }

    /// Returns `None` if the process had no active time.
    pub fn shares(&self) -> Option<TimeBreakdown<f64>> {
        (self.active_ns() > 0).then(|| self.ns.shares_of(self.active_ns()))
    }
}

/// What the calls so far imply that the GPU may still have to do.
#[derive(Clone, Copy, PartialEq)]
enum PendingWork {
    Nothing,
    /// A wait for an event has returned, which may have been for only a part of the work.
    Unknown,
    OnlyCopies,
    /// This is assumed at first, because work from before the profile may still be queued.
    Kernels,
}

/// The state of one pass over a process's calls.
struct CallWalk<'a> {
    capture: &'a Capture,
    track: Option<&'a GpuTrack>,
    time: TimeUse,
    pending: PendingWork,
    /// The names of the kernels that have been launched at least once.
    kernels_seen: HashSet<StringId>,
    last_submission_end_ns: Option<u64>,
    /// The pieces of the current gap. Minor calls, such as queries, do not end a gap.
    gap: Vec<Range<u64>>,
    /// Long gaps stay here until the next submission or load shows what they were for.
    long_gaps: Vec<Range<u64>>,
}

fn total_ns(ranges_ns: &[Range<u64>]) -> u64 {
    ranges_ns.iter().map(|range| range.end - range.start).sum()
}

impl CallWalk<'_> {
    fn spend(&mut self, activity: Activity, range_ns: &Range<u64>) {
        *activity(&mut self.time.ns) += range_ns.end - range_ns.start;
        if let Some(track) = self.track {
            *activity(&mut self.time.gpu_idle_ns) += track.idle_ns_during(range_ns);
        }
    }

    /// `range_ns` is the part of the call that no earlier call overlaps.
    fn add_call(&mut self, call: &Span, range_ns: Range<u64>) {
        self.gap.push(self.time.end_ns..range_ns.start);
        self.time.end_ns = range_ns.end;
        if call.kind != SpanKind::Other {
            self.end_gap(call);
        }
        if call.kind.is_submission() || call.kind == SpanKind::Load {
            self.attribute_long_gaps(call);
        }
        if call.kind.is_submission() {
            if let Some(last_ns) = self.last_submission_end_ns {
                self.time.gaps_ns.push(call.start_ns.saturating_sub(last_ns));
            }
            self.last_submission_end_ns = self.last_submission_end_ns.max(Some(call.end_ns()));
            self.time.untimed += u64::from(call.outcome == Outcome::ReturnNotSeen);
        }
        match call.kind {
            SpanKind::Launch | SpanKind::GraphLaunch | SpanKind::Memset => {
                self.add_launch(call, &range_ns)
            }
            SpanKind::Copy => self.add_copy(call, range_ns),
            SpanKind::Wait => self.add_wait(call, &range_ns),
            SpanKind::Load | SpanKind::Compile => self.spend(|ns| &mut ns.compiling, &range_ns),
            _ => self.spend(|ns| &mut ns.other_calls, &range_ns),
        }
    }

    fn end_gap(&mut self, next: &Span) {
        if total_ns(&self.gap) >= LONG_GAP_NS {
            self.long_gaps.append(&mut self.gap);
        }
        let activity: Activity = match next.kind {
            SpanKind::Launch | SpanKind::GraphLaunch | SpanKind::Memset => |ns| &mut ns.launching,
            _ => |ns| &mut ns.elsewhere,
        };
        while let Some(piece) = self.gap.pop() {
            self.spend(activity, &piece);
        }
    }

    fn attribute_long_gaps(&mut self, next: &Span) {
        let gap_ns = total_ns(&self.long_gaps);
        let mut activity: Activity = |ns| &mut ns.elsewhere;
        if gap_ns > 0 && is_input(next) {
            activity = |ns| &mut ns.before_input;
            self.time.input_gaps += 1;
            if matches!(self.pending, PendingWork::Nothing | PendingWork::OnlyCopies) {
                self.time.unhidden_input_ns += gap_ns;
            }
        } else if gap_ns >= COMPILER_GAP_NS && next.kind == SpanKind::Load {
            self.time.compiler_gaps += 1;
            self.time.compiler_gap_ns += gap_ns;
        }
        while let Some(piece) = self.long_gaps.pop() {
            self.spend(activity, &piece);
        }
    }

    fn add_launch(&mut self, call: &Span, range_ns: &Range<u64>) {
        self.time.launches += u64::from(call.kind != SpanKind::Memset);
        let is_first = call.kind == SpanKind::Launch && self.kernels_seen.insert(call.name);
        // No queue is full while its GPU is idle, however slow the launch is.
        let is_gpu_idle = self.capture.has_all_gpu_work
            && self
                .track
                .is_some_and(|track| track.idle_ns_during(range_ns) > call.duration_ns / 2);
        let is_slow = call.duration_ns >= BLOCKED_LAUNCH_NS && call.kind != SpanKind::GraphLaunch;
        if is_slow && is_first {
            // A kernel's first launch may be slow because it loads the kernel.
            self.spend(|ns| &mut ns.other_calls, range_ns);
        } else if is_slow && self.pending == PendingWork::Kernels && !is_gpu_idle {
            self.spend(|ns| &mut ns.waiting, range_ns);
        } else {
            self.spend(|ns| &mut ns.launching, range_ns);
        }
        self.pending = PendingWork::Kernels;
    }

    fn add_copy(&mut self, call: &Span, range_ns: Range<u64>) {
        let (bytes, blocks_until_done) = match call.detail {
            SpanDetail::Transfer { bytes, blocks_until_done, .. } => (bytes, blocks_until_done),
            _ => (None, false),
        };
        let call_ns = range_ns.end - range_ns.start;
        let copy_ns = |bytes_per_ns: u64| {
            call_ns.min(COPY_SETUP_NS.saturating_add(bytes.unwrap_or(0) / bytes_per_ns))
        };
        let mut waited_ns = 0;
        if self.pending == PendingWork::Kernels {
            waited_ns = call_ns - copy_ns(USUAL_BYTES_PER_NS);
            self.time.maybe_copying_ns +=
                copy_ns(SLOWEST_BYTES_PER_NS) - copy_ns(USUAL_BYTES_PER_NS);
        } else {
            self.pending = PendingWork::OnlyCopies;
        }
        let copy_start_ns = range_ns.start + waited_ns;
        self.spend(|ns| &mut ns.waiting, &(range_ns.start..copy_start_ns));
        self.spend(|ns| &mut ns.copying, &(copy_start_ns..range_ns.end));
        // An asynchronous copy to pageable memory also returns only when it is done.
        if blocks_until_done || (waited_ns >= LONG_GAP_NS && !is_input(call)) {
            self.pending = PendingWork::Nothing;
        }
    }

    fn add_wait(&mut self, call: &Span, range_ns: &Range<u64>) {
        // With kernels in the queue, nothing shows how much of a wait was for copies.
        if self.pending == PendingWork::OnlyCopies {
            self.spend(|ns| &mut ns.copying, range_ns);
        } else {
            self.spend(|ns| &mut ns.waiting, range_ns);
        }
        let is_for_event = self.capture.name(call.api).contains("Event");
        self.pending = match self.pending {
            PendingWork::Kernels | PendingWork::Unknown if is_for_event => PendingWork::Unknown,
            _ => PendingWork::Nothing,
        };
    }
}
