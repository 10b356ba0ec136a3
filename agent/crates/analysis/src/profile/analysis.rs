//! The analysis of a whole profile. Its JSON is a released format, which docs/reference/profiles.md explains.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use warpwatch_model::capture::{Capture, Outcome, SpanKind};
use warpwatch_model::cuda::{Api, Effect};
use warpwatch_model::finding::Finding;
use warpwatch_model::units::seconds;

use super::allocations::AllocationSummary;
use super::buckets::SubmissionGaps;
use super::groups::{self, SpanGroup};
use super::job_verdict;
use super::processes::{self, ProcessAnalysis};
use super::series::{self, SeriesSummary};
use super::steps::{StepPeriods, StepSummary};
use super::verdict::{Conclusion, ProfileVerdict};

pub const ANALYSIS_VERSION: u32 = 1;

/// How often one call failed with one error.
#[derive(Debug, Serialize)]
pub struct ProfileErrorCount {
    /// The name of the call, of an ioctl's command, or of a record.
    pub api: String,
    pub error: String,
    pub count: u64,
    /// The largest size that one of the calls asked for, if they are allocations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_bytes: Option<u64>,
}

/// What limits the profiled job, and the totals of its calls and its work on the GPU.
#[derive(Debug, Serialize)]
pub struct ProfileAnalysis {
    pub version: u32,
    pub correlation_id: String,
    pub hostname: String,
    pub start_timestamp_seconds: f64,
    pub duration_seconds: f64,
    /// The number of spans and ranges.
    pub events: usize,
    /// Why the profile ended early, if it did.
    pub cut_short: Option<String>,
    /// Each caveat is a reason why the profile may be incomplete.
    pub caveats: Vec<String>,
    pub verdict: ProfileVerdict,
    pub evidence: Vec<String>,
    pub advice: String,
    /// The agent's open findings about the processes and their GPUs at the profile's end. This is
    /// `None` if no agent gave any diagnosis, as for an imported trace.
    pub findings: Option<Vec<Finding>>,
    pub processes: Vec<ProcessAnalysis>,
    /// The whole steps of all processes, or `None` if their ranges show none.
    pub steps: Option<StepSummary>,
    /// The finished ranges, whose time is the host's. One inside another counts in both.
    pub ranges: Vec<SpanGroup>,
    /// The launch calls, whose time is the host's.
    pub kernels: Vec<SpanGroup>,
    /// The kernels that records describe, whose time is the GPU's.
    pub gpu_kernels: Vec<SpanGroup>,
    /// The copy calls, whose time is the host's.
    pub copies: Vec<SpanGroup>,
    /// The copies and memsets that records describe, whose time is the GPU's.
    pub gpu_memory_operations: Vec<SpanGroup>,
    /// Module loads are among these.
    pub compilations: Vec<SpanGroup>,
    pub usage: Vec<SeriesSummary>,
    /// This is `None` if the profile did not record allocations.
    pub allocations: Option<AllocationSummary>,
    pub gaps: Option<SubmissionGaps>,
    /// The most frequent error comes first.
    pub errors: Vec<ProfileErrorCount>,
}

impl ProfileAnalysis {
    /// The capture has to have been through [`prepare`](super::prepare()).
    pub fn of(capture: &Capture) -> Self {
        let info = &capture.info;
        let usage = series::summaries(capture);
        let processes = processes::analyse_each(capture, &usage);
        let findings = capture.diagnosis.as_ref().map(|diagnosis| diagnosis.findings.clone());
        let Conclusion { verdict, evidence, advice } =
            job_verdict::judge(&processes, findings.as_deref().unwrap_or_default());
        let gaps_ns = processes.iter().flat_map(|process| &process.gaps_ns).copied().collect();
        let steps = StepSummary::of(processes.iter().flat_map(|process| &process.step_times.steps));
        let period =
            |process: &ProcessAnalysis| Some((process.pid, process.step_times.period_ns()?));
        let periods = StepPeriods {
            by_pid: processes.iter().filter_map(period).collect(),
            count: steps.map_or(0, |steps| steps.count),
        };
        let by_name = |kinds, weight| groups::by_name(capture, &periods, kinds, weight);
        Self {
            version: ANALYSIS_VERSION,
            correlation_id: info.correlation_id.clone(),
            hostname: info.hostname.clone(),
            start_timestamp_seconds: seconds(info.start_ns),
            duration_seconds: seconds(info.end_ns - info.start_ns),
            events: capture.spans.len() + capture.ranges.len(),
            cut_short: capture.cut_short.clone(),
            caveats: caveats(capture),
            verdict,
            evidence,
            advice,
            findings,
            processes,
            steps,
            ranges: groups::ranges(capture, &periods),
            kernels: by_name(&[SpanKind::Launch, SpanKind::GraphLaunch], |group| {
                Some(group.count as f64)
            }),
            gpu_kernels: by_name(&[SpanKind::GpuKernel], |group| group.gpu_seconds),
            copies: groups::copies(capture, &periods),
            gpu_memory_operations: by_name(&[SpanKind::GpuMemory], |group| group.gpu_seconds),
            compilations: by_name(&[SpanKind::Compile, SpanKind::Load], |group| group.host_seconds),
            usage,
            allocations: capture.has_allocations.then(|| AllocationSummary::of(capture)),
            gaps: SubmissionGaps::of(gaps_ns),
            errors: errors(capture),
        }
    }
}

fn errors(capture: &Capture) -> Vec<ProfileErrorCount> {
    let mut counts = BTreeMap::<_, (u64, Option<u64>)>::new();
    for span in &capture.spans {
        let Some(error) = span.error() else { continue };
        // A record has no call, and an ioctl is better known by its command.
        let api = if span.api == 0 || span.kind == SpanKind::Ioctl { span.name } else { span.api };
        let (count, requested_bytes) =
            counts.entry((capture.name(api), capture.name(error))).or_default();
        *count += 1;
        *requested_bytes = span.bytes_refused().max(*requested_bytes);
    }
    let mut errors: Vec<_> = counts
        .into_iter()
        .map(|((api, error), (count, requested_bytes))| ProfileErrorCount {
            api: api.into(),
            error: error.into(),
            count,
            requested_bytes,
        })
        .collect();
    errors.sort_by_key(|error| std::cmp::Reverse(error.count));
    errors
}

/// Returns the recording's own caveats, and those that its spans reveal.
fn caveats(capture: &Capture) -> Vec<String> {
    let mut caveats: Vec<_> = capture.info.caveats.iter().cloned().collect();
    // The calls on CUDA events never have a return probe, so nobody misses their results.
    let never_timed: HashSet<_> = (0..=u8::MAX)
        .filter_map(Api::get)
        .filter(|api| matches!(api.effect, Effect::RecordEvent | Effect::WaitForEvent))
        .map(Api::name)
        .collect();
    let untimed = capture
        .spans
        .iter()
        .filter(|span| span.outcome == Outcome::ReturnNotSeen)
        .filter(|span| !never_timed.contains(capture.name(span.api)))
        .count();
    if untimed > 0 {
        caveats.push(format!("{untimed} calls are counted, but were not timed and have no result"));
    }
    let has_unknown_kernels = capture
        .spans
        .iter()
        .any(|span| span.kind == SpanKind::Launch && capture.name(span.name) == "unknown");
    if has_unknown_kernels {
        let caveat = "some kernels are `unknown`: their names were looked up unseen, \
                      as before the agent started";
        caveats.push(caveat.to_owned());
    }
    caveats
}
