//! What holds one process back, and the evidence for that. docs/profiles.md has the rules.

use serde::Serialize;
use warpwatch_model::capture::{Capture, Outcome, Span, SpanKind};
use warpwatch_model::units::{self, percent, seconds};

use super::time_use::{Shares, TimeUse};
use crate::process_rows::STUCK_AFTER;

const COMPILING_SHARE: f64 = 0.3;
const COPYING_SHARE: f64 = 0.4;
const WAITING_SHARE: f64 = 0.5;
const INPUT_SHARE: f64 = 0.4;
const LAUNCHING_SHARE: f64 = 0.7;
const HOT_LAUNCHES_PER_SECOND: f64 = 2000.0;
/// A GPU that is busy for this much of the time is not waiting for its host.
const BUSY_GPU: f64 = 0.9;
/// Fewer are no pattern.
const REPEATS: u64 = 3;
const SHORTEST_SILENCE_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProfileVerdict {
    Stuck,
    Compiling,
    CopyBound,
    StarvedOfInput,
    WaitingOnGpu,
    LaunchBound,
    Unclear,
}

impl ProfileVerdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stuck => "stuck",
            Self::Compiling => "compiling",
            Self::CopyBound => "copy-bound",
            Self::StarvedOfInput => "starved of input",
            Self::WaitingOnGpu => "waiting on the GPU",
            Self::LaunchBound => "launch-bound",
            Self::Unclear => "unclear",
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Stuck => {
                "Look for a rank that the others wait for, a kernel that never ends, and Xids."
            }
            Self::Compiling => {
                "Warm up first, keep a compilation cache, or make the shapes vary less."
            }
            Self::CopyBound => "Copy less, use pinned memory, or overlap copies with kernels.",
            Self::StarvedOfInput => {
                "Speed up the data loader, or prepare the next batch during this one."
            }
            Self::WaitingOnGpu => {
                "The host keeps up. Only faster kernels or collectives will speed it up."
            }
            Self::LaunchBound => "Fuse kernels, use CUDA graphs, or make the batches larger.",
            Self::Unclear => "Look at the timeline, or profile a longer and steadier stretch.",
        }
    }
}

/// What is known about one process.
pub struct Case<'a> {
    pub capture: &'a Capture,
    pub spans: &'a [&'a Span],
    pub time: &'a TimeUse,
    pub has_exited: bool,
    /// Of its GPUs, whoever caused it.
    pub utilization: Option<f64>,
}

impl Case<'_> {
    pub fn judge(&self) -> (ProfileVerdict, Vec<String>) {
        let (verdict, reason) =
            self.stuck().or_else(|| self.too_little()).unwrap_or_else(|| self.weigh());
        let utilization = self
            .utilization
            .map(|ratio| format!("its GPU was busy {} of the time", percent(ratio)));
        let on_device = self.device_ns(SpanKind::GpuKernel).map(|kernels| {
            let memory = self
                .device_ns(SpanKind::GpuMemory)
                .map(|ns| format!(", and {} in memory operations", units::time(seconds(ns))));
            format!(
                "its records have {} of GPU time in kernels{}",
                units::time(seconds(kernels)),
                memory.unwrap_or_default()
            )
        });
        (verdict, [Some(reason), utilization, on_device].into_iter().flatten().collect())
    }

    fn device_ns(&self, kind: SpanKind) -> Option<u64> {
        self.spans
            .iter()
            .filter(|span| span.kind == kind)
            .map(|span| span.duration_ns)
            .reduce(u64::saturating_add)
    }

    fn stuck(&self) -> Option<(ProfileVerdict, String)> {
        let unfinished = self.spans.iter().filter(|span| span.outcome == Outcome::Unfinished);
        let call = unfinished.max_by_key(|span| span.duration_ns)?;
        let is_silent = self
            .spans
            .iter()
            .all(|span| !span.kind.is_submission() || span.start_ns <= call.start_ns);
        let (api, age) = (self.capture.name(call.api), units::time(seconds(call.duration_ns)));
        (is_silent && u128::from(call.duration_ns) >= STUCK_AFTER.as_nanos()).then(|| {
            (
                ProfileVerdict::Stuck,
                format!("{api} had not returned after {age}, and nothing was submitted meanwhile"),
            )
        })
    }

    fn too_little(&self) -> Option<(ProfileVerdict, String)> {
        let silence_ns = self.capture.info.end_ns.saturating_sub(self.time.end_ns);
        let submissions = || self.spans.iter().filter(|span| span.kind.is_submission());
        let (all, failed) =
            (submissions().count(), submissions().filter_map(|span| span.error()).count());
        let why = if failed * 2 > all {
            format!("{failed} of its {all} launches and copies failed")
        } else if self.time.active_ns() == 0 {
            "it made no driver call that could be timed".to_owned()
        } else if !self.has_exited && silence_ns > self.time.active_ns().max(SHORTEST_SILENCE_NS) {
            format!("it made no driver call in the last {}", units::time(seconds(silence_ns)))
        } else if self.time.untimed * 2 > self.time.gaps_ns.len() as u64 + 1 {
            "most of its launches and copies could not be timed".to_owned()
        } else {
            return None;
        };
        Some((ProfileVerdict::Unclear, why))
    }

    fn weigh(&self) -> (ProfileVerdict, String) {
        let (time, active) = (self.time, seconds(self.time.active_ns()));
        let Shares { launching, copying, waiting, compiling, before_input, elsewhere, other_calls } =
            time.shares().unwrap_or_default();
        let of_its_time = |share| format!("{} of its {}", percent(share), units::time(active));
        let before_loads = if time.compiler_gaps >= REPEATS {
            seconds(time.compiler_gap_ns) / active
        } else {
            0.0
        };
        let kernel_share = self.device_ns(SpanKind::GpuKernel).map(|ns| seconds(ns) / active);
        let is_busy = kernel_share >= Some(BUSY_GPU) || self.utilization >= Some(BUSY_GPU);
        let rate = time.launches as f64 / active;
        if compiling + before_loads >= COMPILING_SHARE {
            let outside = if before_loads > 0.0 {
                format!(", or in {} long gaps that ended with a load", time.compiler_gaps)
            } else {
                String::new()
            };
            (
                ProfileVerdict::Compiling,
                format!(
                    "it spent {} in compilations and module loads{outside}",
                    of_its_time(compiling + before_loads)
                ),
            )
        } else if copying >= COPYING_SHARE && copying >= waiting {
            (
                ProfileVerdict::CopyBound,
                format!("it spent {} in copies, or waiting for nothing else", of_its_time(copying)),
            )
        } else if waiting >= WAITING_SHARE {
            (
                ProfileVerdict::WaitingOnGpu,
                format!("it spent {} waiting for queued work", of_its_time(waiting)),
            )
        } else if is_busy && time.launches > 0 {
            (
                ProfileVerdict::WaitingOnGpu,
                format!(
                    "its GPU had work nearly all the time, though it spent only {} in waits",
                    of_its_time(waiting)
                ),
            )
        } else if before_input >= INPUT_SHARE && time.input_gaps >= REPEATS {
            (
                ProfileVerdict::StarvedOfInput,
                format!(
                    "it spent {} in {} gaps that ended with a copy to the GPU",
                    of_its_time(before_input),
                    time.input_gaps
                ),
            )
        } else if launching >= LAUNCHING_SHARE
            && rate >= HOT_LAUNCHES_PER_SECOND
            && time.launches >= 100
        {
            (
                ProfileVerdict::LaunchBound,
                format!(
                    "it made {} launches a second, and spent {} in or between them",
                    units::count(rate),
                    of_its_time(launching)
                ),
            )
        } else {
            let [launching, copying, waiting, other] =
                [launching, copying, waiting, other_calls + compiling].map(percent);
            let gaps = of_its_time(elsewhere + before_input);
            let calls = self.spans.iter().filter(|span| span.tid != 0 && span.api != 0);
            let longest = calls.max_by_key(|span| span.duration_ns).map(|span| {
                format!(
                    "; its longest call was {}, at {}",
                    self.capture.name(span.api),
                    units::time(seconds(span.duration_ns))
                )
            });
            let longest = longest.unwrap_or_default();
            (
                ProfileVerdict::Unclear,
                format!(
                    "no rule fits: {gaps} went to long gaps, {launching} to launching, {copying} to copies, {waiting} to waits and {other} to other calls{longest}"
                ),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use warpwatch_model::capture::SpanDetail;

    use agent_common::event::direction;

    use super::*;

    /// Each step is a kind, the microseconds before it, and its own.
    fn judge(step: &[(SpanKind, u64, u64)], utilization: Option<f64>) -> ProfileVerdict {
        let (mut capture, mut now) = (Capture::default(), 0);
        for (kind, gap, length) in step.repeat(200) {
            let copy = SpanDetail::Transfer {
                direction: direction::HOST_TO_DEVICE,
                bytes: Some(4),
                blocks_until_done: true,
                ends: [None; 2],
            };
            let (start_ns, detail) =
                (now + gap * 1000, if kind == SpanKind::Copy { copy } else { SpanDetail::None });
            let span = Span {
                kind,
                tid: 1,
                start_ns,
                duration_ns: length * 1000,
                outcome: Outcome::Success,
                detail,
                ..Span::default()
            };
            now = capture.spans.push_mut(span).end_ns();
        }
        capture.info.end_ns = now;
        let spans: Vec<_> = capture.spans.iter().collect();
        Case {
            capture: &capture,
            spans: &spans,
            time: &TimeUse::of(&spans, (0, now)),
            has_exited: false,
            utilization,
        }
        .judge()
        .0
    }

    #[test]
    fn what_only_looks_like_another_verdict_is_told_from_it() {
        use SpanKind::{Copy, Launch, Load};
        assert_eq!(judge(&[(Launch, 20, 5)], Some(0.3)), ProfileVerdict::LaunchBound);
        // It may be waiting by polling, which is not probed.
        assert_eq!(judge(&[(Launch, 20, 5)], Some(0.98)), ProfileVerdict::WaitingOnGpu);
        // A full queue.
        assert_eq!(judge(&[(Launch, 20, 3000)], None), ProfileVerdict::WaitingOnGpu);
        // Copying four bytes takes that long only behind a kernel.
        assert_eq!(judge(&[(Launch, 20, 5), (Copy, 20, 9000)], None), ProfileVerdict::WaitingOnGpu);
        assert_eq!(
            judge(&[(Load, 200_000, 300), (Launch, 20, 5)], None),
            ProfileVerdict::Compiling
        );
        assert_eq!(judge(&[(Launch, 30_000, 5)], None), ProfileVerdict::Unclear);
    }
}
