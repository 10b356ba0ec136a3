//! Decides what limits one process's speed, and gives the evidence. docs/reference/profiles.md has the rules.

use warpwatch_model::capture::{Capture, Outcome, RecordingDiagnosis, Span};
use warpwatch_model::finding::{Finding, FindingKind};
use warpwatch_model::units::{format_ns, percent};

use super::gpu_track::GpuTrack;
use super::gpu_utilization::GpuUtilization;
use super::steps::ProcessSteps;
use super::time_use::TimeUse;
use super::verdict::{Conclusion, ProfileVerdict};
use super::{host_rules, track_rules};

/// The default of `--stuck-after`, for a profile that the agent gave no diagnosis with.
const FALLBACK_STUCK_AFTER_NS: u64 = 10_000_000_000;
/// A live process that has made no call for this long, and for longer than it was active, has
/// moved on to something that the profile does not show.
const MIN_SILENCE_NS: u64 = 1_000_000_000;
/// Records that cover this share of a process's time show by themselves that its GPU was busy.
const RECORDED_BUSY_SHARE: f64 = 0.9;

/// Everything about one process that the rules look at.
pub(super) struct ProcessFacts<'a> {
    pub capture: &'a Capture,
    pub pid: u32,
    pub spans: &'a [&'a Span],
    pub time: &'a TimeUse,
    pub steps: &'a ProcessSteps,
    pub track: Option<&'a GpuTrack>,
    pub has_exited: bool,
    pub utilization: GpuUtilization,
}

impl ProcessFacts<'_> {
    pub fn judge(&self) -> Conclusion {
        if let Some(track) = self.track.filter(|_| self.capture.has_all_gpu_work) {
            return track_rules::judge(track, self.time, self.steps);
        }
        if let Some(conclusion) = self.stuck_or_failing() {
            return conclusion;
        }
        let recorded_share = self.recorded_share();
        let mut conclusion = self.too_little_data().unwrap_or_else(|| {
            let own = recorded_share.filter(|share| *share >= RECORDED_BUSY_SHARE);
            let utilization = match own {
                Some(_) => GpuUtilization { whole_gpu: own, own, is_shared: false },
                None => self.utilization,
            };
            host_rules::judge(self.time, self.steps, utilization, self.longest_call())
        });
        conclusion.evidence.extend(self.utilization.evidence());
        if let Some(track) = self.track {
            let busy = format_ns(track.busy_ns_during(track.period_ns.clone()));
            let mut line = format!("its records have {busy} of GPU time, counting overlaps once");
            if let Some(share) = recorded_share {
                line += &format!(", and cover {} of its time", percent(share));
            }
            conclusion.evidence.push(line);
        }
        conclusion
    }

    /// Records may be of only some of the work, so the GPU was busy for at least this share.
    fn recorded_share(&self) -> Option<f64> {
        let busy_ns = self.track?.busy_ns_during(self.time.start_ns..self.time.end_ns);
        (self.time.active_ns() > 0).then(|| busy_ns as f64 / self.time.active_ns() as f64)
    }

    /// Only a driver call has both a thread and an API name.
    fn longest_call(&self) -> Option<(&str, u64)> {
        let calls = self.spans.iter().filter(|span| span.tid != 0 && span.api != 0);
        let longest = calls.max_by_key(|span| span.duration_ns)?;
        Some((self.capture.name(longest.api), longest.duration_ns))
    }

    /// The agent judges these, since it also knows what happened before the profile.
    fn stuck_or_failing(&self) -> Option<Conclusion> {
        let unfinished = self.spans.iter().filter(|span| span.outcome == Outcome::Unfinished);
        let call = unfinished.max_by_key(|span| span.duration_ns);
        let in_call = call.map(|call| {
            let (api, age) = (self.capture.name(call.api), format_ns(call.duration_ns));
            format!("{api} had not returned after {age}")
        });
        let Some(RecordingDiagnosis { findings, .. }) = &self.capture.diagnosis else {
            let call = call.filter(|call| call.duration_ns >= FALLBACK_STUCK_AFTER_NS)?;
            let is_later =
                |span: &&Span| span.kind.is_submission() && span.start_ns > call.start_ns;
            let reason = format!("{}, and nothing was submitted meanwhile", in_call?);
            return (!self.spans.iter().any(is_later))
                .then(|| Conclusion::new(ProfileVerdict::Stuck, reason));
        };
        let find = |kind, is_own: &dyn Fn(&Finding) -> bool| {
            findings.iter().find(|finding| finding.kind == kind && is_own(finding))
        };
        let is_subject = |finding: &Finding| finding.subject.pid == Some(self.pid);
        if let Some(finding) = find(FindingKind::ProcessFailing, &is_subject) {
            return Some(Conclusion::of_finding(ProfileVerdict::Unclear, finding));
        }
        let finding = find(FindingKind::RankWaitedFor, &is_subject)
            .or_else(|| find(FindingKind::JobStuck, &|stuck| stuck.pids.contains(&self.pid)))?;
        let mut conclusion = Conclusion::of_finding(ProfileVerdict::Stuck, finding);
        conclusion.evidence.splice(..0, in_call);
        Some(conclusion)
    }

    /// Returns `Unclear` if the process's shares of time would mislead.
    fn too_little_data(&self) -> Option<Conclusion> {
        let silence_ns = self.capture.info.end_ns.saturating_sub(self.time.end_ns);
        let submissions = || self.spans.iter().filter(|span| span.kind.is_submission());
        let submitted = submissions().count();
        let failed = submissions().filter(|span| span.error().is_some()).count();
        let reason = if failed * 2 > submitted {
            format!("{failed} of its {submitted} launches and copies failed")
        } else if self.time.active_ns() == 0 {
            "it made no driver call that could be timed".to_owned()
        } else if !self.has_exited && silence_ns > self.time.calling_ns().max(MIN_SILENCE_NS) {
            format!("it made no driver call in the last {}", format_ns(silence_ns))
        } else if self.time.outer_stall_ns > self.time.calling_ns() {
            format!(
                "it waited {} for its data loader before or after its {} of driver calls",
                format_ns(self.time.outer_stall_ns),
                format_ns(self.time.calling_ns())
            )
        } else if self.time.untimed * 2 > self.time.gaps_ns.len() as u64 + 1 {
            "most of its launches and copies could not be timed".to_owned()
        } else {
            return None;
        };
        Some(Conclusion::new(ProfileVerdict::Unclear, reason))
    }
}
