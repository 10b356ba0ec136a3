//! Analyses each process of a profile, and picks the one whose verdict stands for the whole job.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use warpwatch_model::capture::{Capture, SampleKind, Span};
use warpwatch_model::units::seconds;

use super::series::SeriesSummary;
use super::time_use::{TimeBreakdown, TimeUse};
use super::verdict::{Diagnosis, ProcessFacts, ProfileVerdict};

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
    /// The number of the process's spans.
    pub events: usize,
    pub launches: u64,
    /// The time from the process's first call to the end of its last.
    pub active_seconds: f64,
    /// The shares of the active time, or `None` if there was none.
    pub time_ratios: Option<TimeBreakdown<f64>>,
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
    spans_by_pid.iter().map(|(pid, spans)| analyse(capture, usage, *pid, spans)).collect()
}

fn analyse(
    capture: &Capture,
    usage: &[SeriesSummary],
    pid: u32,
    spans: &[&Span],
) -> ProcessAnalysis {
    let process = capture.info.processes.get(&pid).cloned().unwrap_or_default();
    let time = TimeUse::of(spans, capture.info.start_ns..capture.info.end_ns);
    let gpus: BTreeSet<_> = spans.iter().filter_map(|span| capture.gpu(span)).collect();
    let utilization = usage
        .iter()
        .filter(|series| series.kind == SampleKind::Utilization && gpus.contains(&*series.subject))
        .map(|series| series.average)
        .reduce(f64::max);
    let facts =
        ProcessFacts { capture, spans, time: &time, has_exited: process.has_exited, utilization };
    let Diagnosis { verdict, evidence } = facts.diagnose();
    ProcessAnalysis {
        pid,
        workload: process.workload.title(),
        comm: process.comm,
        gpus: gpus.into_iter().map(str::to_owned).collect(),
        verdict,
        evidence,
        events: spans.len(),
        launches: time.launches,
        active_seconds: seconds(time.active_ns()),
        time_ratios: time.shares(),
        gaps_ns: time.gaps_ns,
    }
}

pub(super) fn diagnose_job(processes: &[ProcessAnalysis]) -> Diagnosis {
    let Some(process) = representative(processes) else {
        return Diagnosis::new(
            ProfileVerdict::Unclear,
            "no process that matches called the driver",
        );
    };
    let evidence = if processes.len() == 1 {
        process.evidence.clone()
    } else {
        process.evidence.iter().map(|line| format!("process {}: {line}", process.pid)).collect()
    };
    Diagnosis { verdict: process.verdict, evidence }
}

/// Ranks wait for the slowest of them, so a cause on the host takes precedence over waiting. A
/// process that was active only briefly does not represent the job, unless it is stuck.
fn representative(processes: &[ProcessAnalysis]) -> Option<&ProcessAnalysis> {
    let longest = processes.iter().map(|process| process.active_seconds).fold(0.0, f64::max);
    processes
        .iter()
        .filter(|process| {
            process.verdict == ProfileVerdict::Stuck || process.active_seconds * 2.0 >= longest
        })
        .min_by_key(|process| (process.verdict, std::cmp::Reverse(process.events)))
}
