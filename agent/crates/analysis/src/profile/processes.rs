//! Analyses each process of a profile.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use warpwatch_model::capture::{Capture, RangeSpan, Span};
use warpwatch_model::units::seconds;

use super::gpu_track::{GpuTimeShares, GpuTrack};
use super::gpu_utilization::GpuUtilization;
use super::process_verdict::ProcessFacts;
use super::series::SeriesSummary;
use super::steps::{ProcessSteps, StepSummary};
use super::time_use::{TimeBreakdown, TimeUse};
use super::verdict::{Conclusion, ProfileVerdict};

/// One process in a profile's analysis.
#[derive(Debug, Serialize)]
pub struct ProcessAnalysis {
    pub pid: u32,
    pub comm: String,
    pub workload: Option<String>,
    /// The UUIDs of the GPUs that the process used.
    pub gpus: BTreeSet<String>,
    pub verdict: ProfileVerdict,
    pub evidence: Vec<String>,
    pub advice: String,
    /// The number of the process's spans.
    pub events: usize,
    pub launches: u64,
    /// The time from the process's first call to the end of its last, and any stall of its data
    /// loader before or after that.
    pub active_seconds: f64,
    /// The shares of the active time, or `None` if there was none.
    pub time_ratios: Option<TimeBreakdown<f64>>,
    /// What its busiest GPU did. Only an imported trace has all of a GPU's work, and so has this.
    pub gpu_time_ratios: Option<GpuTimeShares>,
    /// This is `None` if its ranges show no whole step.
    pub steps: Option<StepSummary>,
    #[serde(skip)]
    pub(super) step_times: ProcessSteps,
    /// The gaps between the process's submissions. The JSON has only those of all processes.
    #[serde(skip)]
    pub gaps_ns: Vec<u64>,
}

/// The processes are in the order of their pids, and include those that have no spans.
pub fn analyse_each(capture: &Capture, usage: &[SeriesSummary]) -> Vec<ProcessAnalysis> {
    let mut spans_by_pid: BTreeMap<_, Vec<&Span>> =
        capture.info.processes.keys().map(|pid| (*pid, Vec::new())).collect();
    for span in &capture.spans {
        spans_by_pid.entry(span.pid).or_default().push(span);
    }
    let mut ranges_by_pid = BTreeMap::<_, Vec<&RangeSpan>>::new();
    for range in &capture.ranges {
        ranges_by_pid.entry(range.pid).or_default().push(range);
    }
    let analyse = |(pid, spans): (u32, Vec<&Span>)| {
        let ranges = ranges_by_pid.remove(&pid).unwrap_or_default();
        analyse(capture, usage, pid, &spans, ProcessSteps::of(capture, &ranges))
    };
    spans_by_pid.into_iter().map(analyse).collect()
}

fn analyse(
    capture: &Capture,
    usage: &[SeriesSummary],
    pid: u32,
    spans: &[&Span],
    steps: ProcessSteps,
) -> ProcessAnalysis {
    let process = capture.info.processes.get(&pid).cloned().unwrap_or_default();
    let track = GpuTrack::of(capture, spans);
    let time =
        TimeUse::of(capture, spans, track.as_ref()).with_outer_stall(capture, &steps.fetches_ns);
    let gpus: BTreeSet<_> = spans.iter().filter_map(|span| capture.gpu(span)).collect();
    let facts = ProcessFacts {
        capture,
        pid,
        spans,
        time: &time,
        steps: &steps,
        track: track.as_ref(),
        has_exited: process.has_exited,
        utilization: GpuUtilization::of(capture, usage, pid, &gpus),
    };
    let Conclusion { verdict, mut evidence, advice } = facts.judge();
    evidence.extend(steps.evidence());
    ProcessAnalysis {
        pid,
        workload: process.workload.title(),
        comm: process.comm,
        gpus: gpus.into_iter().map(str::to_owned).collect(),
        verdict,
        evidence,
        advice,
        events: spans.len(),
        launches: time.launches,
        active_seconds: seconds(time.active_ns()),
        time_ratios: time.shares(),
        gpu_time_ratios: track.filter(|_| capture.has_all_gpu_work).map(|track| track.shares),
        steps: StepSummary::of(&steps.steps),
        step_times: steps,
        gaps_ns: time.gaps_ns,
    }
}
