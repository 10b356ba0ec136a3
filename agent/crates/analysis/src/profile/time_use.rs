//! Where one process's host-side time went, from its first call to its last.

use std::collections::HashSet;

use agent_common::event::direction;
use serde::Serialize;
use warpwatch_model::capture::{Outcome, Span, SpanDetail, SpanKind};

/// Between two launches, a framework takes tens of microseconds. This is something else.
const LONG_GAP_NS: u64 = 1_000_000;
/// A compiler that runs as a program shows only as such a gap, and then a load.
const COMPILER_GAP_NS: u64 = 50_000_000;
/// A launch that takes longer has found the GPU's queue full.
const BLOCKED_LAUNCH_NS: u64 = 500_000;
/// Slower than any link. A copy that takes longer than this explains has waited for kernels.
const SLOWEST_BYTES_PER_NS: u64 = 1;
const COPY_SETUP_NS: u64 = 20_000;

/// In nanoseconds, while it is being added up.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Shares<T> {
    /// In launches, and the short gaps between calls.
    pub launching: T,
    pub copying: T,
    pub waiting: T,
    /// Loads too.
    pub compiling: T,
    /// In gaps that end with a copy to the GPU.
    pub before_input: T,
    /// In other long gaps.
    pub elsewhere: T,
    pub other_calls: T,
}

#[derive(Debug, Default)]
pub struct TimeUse {
    ns: Shares<u64>,
    pub start_ns: u64,
    pub end_ns: u64,
    pub launches: u64,
    pub input_gaps: u64,
    pub compiler_gaps: u64,
    pub compiler_gap_ns: u64,
    /// Launches and copies whose duration is not known.
    pub untimed: u64,
    /// From the end of each submission to the start of the next.
    pub gaps_ns: Vec<u64>,
    pub last_submission_ns: Option<u64>,
}

impl TimeUse {
    /// `spans` are one process's, in order. Threads share one clock, so no time counts twice.
    pub fn of(spans: &[&Span], window: (u64, u64)) -> Self {
        let submitters: HashSet<_> =
            spans.iter().filter(|span| span.kind.is_submission()).map(|span| span.tid).collect();
        // A helper thread that only waits says nothing about what holds the job back.
        let counts = |span: &&&Span| {
            span.tid != 0
                && span.kind != SpanKind::Ioctl
                && (span.kind != SpanKind::Wait
                    || submitters.is_empty()
                    || submitters.contains(&span.tid))
        };
        let within = |time: u64| time.clamp(window.0, window.1);
        let start_ns = spans.iter().find(counts).map_or(window.0, |first| within(first.start_ns));
        let mut this = Self { start_ns, end_ns: start_ns, ..Self::default() };
        let (mut queued, mut launched, mut unexplained_ns) =
            (Queued::Kernels(0), HashSet::new(), 0);
        for span in spans.iter().filter(counts) {
            let gap_ns = within(span.start_ns).saturating_sub(this.end_ns);
            let own_ns = within(span.end_ns()).saturating_sub(this.end_ns + gap_ns);
            this.end_ns += gap_ns + own_ns;
            *(if gap_ns >= LONG_GAP_NS { &mut unexplained_ns } else { &mut this.ns.launching }) +=
                gap_ns;
            if span.kind.is_submission() || span.kind == SpanKind::Load {
                this.explain_gap(std::mem::take(&mut unexplained_ns), span);
            }
            if span.kind.is_submission() {
                this.gaps_ns
                    .extend(this.last_submission_ns.map(|last| span.start_ns.saturating_sub(last)));
                this.last_submission_ns = this.last_submission_ns.max(Some(span.end_ns()));
                this.untimed += u64::from(span.outcome == Outcome::Unseen);
            }
            // A kernel's first launch may load it.
            let is_first = span.kind == SpanKind::Launch && launched.insert(span.name);
            this.add_call(span, own_ns, is_first, &mut queued);
        }
        this.ns.elsewhere += unexplained_ns;
        this
    }

    fn explain_gap(&mut self, gap_ns: u64, next: &Span) {
        if gap_ns > 0
            && matches!(
                next.detail,
                SpanDetail::Transfer { direction: direction::HOST_TO_DEVICE, .. }
            )
        {
            self.input_gaps += 1;
            return self.ns.before_input += gap_ns;
        }
        if gap_ns >= COMPILER_GAP_NS && next.kind == SpanKind::Load {
            (self.compiler_gaps, self.compiler_gap_ns) =
                (self.compiler_gaps + 1, self.compiler_gap_ns + gap_ns);
        }
        self.ns.elsewhere += gap_ns;
    }

    fn add_call(&mut self, span: &Span, own_ns: u64, is_first: bool, queued: &mut Queued) {
        let ns = &mut self.ns;
        match (span.kind, span.detail) {
            (SpanKind::Launch | SpanKind::GraphLaunch | SpanKind::Memset, _) => {
                self.launches += u64::from(span.kind != SpanKind::Memset);
                let is_slow =
                    span.duration_ns >= BLOCKED_LAUNCH_NS && span.kind != SpanKind::GraphLaunch;
                *match (is_slow, is_first) {
                    (true, true) => &mut ns.other_calls,
                    (true, false) => &mut ns.waiting,
                    (false, _) => &mut ns.launching,
                } += own_ns;
                *queued = Queued::Kernels(0);
            }
            (SpanKind::Copy, SpanDetail::Transfer { bytes, blocks_until_done, .. }) => {
                *queued = queued.and_copy(
                    COPY_SETUP_NS.saturating_add(bytes.unwrap_or(0) / SLOWEST_BYTES_PER_NS),
                );
                queued.split(own_ns, ns);
                *queued = if blocks_until_done { Queued::Nothing } else { *queued };
            }
            (SpanKind::Wait, _) => {
                // With kernels in the queue, nothing shows how much of this was for copies.
                *(if matches!(*queued, Queued::OnlyCopies) {
                    &mut ns.copying
                } else {
                    &mut ns.waiting
                }) += own_ns;
                *queued = Queued::Nothing;
            }
            (SpanKind::Load | SpanKind::Compile, _) => ns.compiling += own_ns,
            _ => ns.other_calls += own_ns,
        }
    }

    pub fn active_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    pub fn shares(&self) -> Option<Shares<f64>> {
        let (share, ns) = (|ns: u64| ns as f64 / self.active_ns() as f64, self.ns);
        (self.active_ns() > 0).then(|| Shares {
            launching: share(ns.launching),
            copying: share(ns.copying),
            waiting: share(ns.waiting),
            compiling: share(ns.compiling),
            before_input: share(ns.before_input),
            elsewhere: share(ns.elsewhere),
            other_calls: share(ns.other_calls),
        })
    }
}

/// What the GPU may still have to do.
#[derive(Clone, Copy)]
enum Queued {
    Nothing,
    OnlyCopies,
    /// Or work from before the profile. With the longest that the latest copy could take by itself.
    Kernels(u64),
}

impl Queued {
    fn and_copy(self, longest_ns: u64) -> Self {
        if let Self::Kernels(_) = self { Self::Kernels(longest_ns) } else { Self::OnlyCopies }
    }

    /// Shares out the time inside a copy.
    fn split(self, own_ns: u64, ns: &mut Shares<u64>) {
        let copying =
            if let Self::Kernels(longest_ns) = self { own_ns.min(longest_ns) } else { own_ns };
        (ns.copying, ns.waiting) = (ns.copying + copying, ns.waiting + own_ns - copying);
    }
}
