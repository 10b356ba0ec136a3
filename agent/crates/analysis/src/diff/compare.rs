//! Compares two analyses, and orders what has changed. The JSON is a released format.

use std::collections::BTreeMap;

use serde::Serialize;

use super::figure::{Basis, ComparedFigure, Measure, Section, Threshold};
use super::groups;
use super::saved::{SavedAnalysis, SavedProcess};
use super::wording;
use crate::profile::StepSummary;

const DIFF_VERSION: u32 = 1;
const STEP_TIME: Threshold = Threshold { least_ratio: 0.05, least_weight: 0.0 };
const SHARE_OF_TIME: Threshold = Threshold { least_ratio: 0.0, least_weight: 0.05 };
/// Step times have to differ by this many standard errors.
const STANDARD_ERRORS: f64 = 3.0;
const HOST_SHARES: [&str; 7] =
    ["launching", "copying", "waiting", "compiling", "before_input", "elsewhere", "other_calls"];
const GPU_SHARES: [&str; 4] = ["computing", "collectives", "copying", "idle"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DiffOutcome {
    Changed,
    NoDifference,
    /// No figure is known of both profiles.
    CannotTell,
}

#[derive(Debug, Serialize)]
pub struct ComparedProfile {
    pub file: String,
    pub duration_seconds: f64,
    pub ranks: usize,
    /// The whole steps of all ranks together.
    pub steps: Option<u64>,
    pub verdict: String,
}

#[derive(Debug, Serialize)]
pub struct ProfileDiff {
    pub version: u32,
    pub outcome: DiffOutcome,
    pub summary: String,
    pub per: Basis,
    pub before: ComparedProfile,
    pub after: ComparedProfile,
    /// The figures that have changed: those of steps first, and then the weightiest.
    pub changes: Vec<ComparedFigure>,
    pub figures: Vec<ComparedFigure>,
    /// Each sentence says what could not be compared, or why a profile may be incomplete.
    pub caveats: Vec<String>,
}

impl ProfileDiff {
    /// Each pair has the earlier profile first.
    pub fn of(files: [String; 2], analyses: [&SavedAnalysis; 2]) -> Self {
        let has_steps = analyses.iter().all(|analysis| analysis.steps.is_some());
        let per = if has_steps { Basis::Step } else { Basis::Second };
        let mut figures = step_figures(analyses.map(|analysis| analysis.steps));
        figures.extend(share_figures(analyses));
        for section in [
            Section::GpuKernels,
            Section::GpuMemoryOperations,
            Section::Kernels,
            Section::Copies,
            Section::Ranges,
        ] {
            figures.extend(groups::compare(analyses, section, per));
        }
        figures.retain(|figure| figure.before.is_some() || figure.after.is_some());

        let mut changes: Vec<_> = figures.iter().filter(|one| one.has_changed).cloned().collect();
        let weight = |figure: &ComparedFigure| match (figure.section, figure.measure) {
            (Section::Steps, _) => f64::INFINITY,
            // A difference in time says more than one of the same share in calls or bytes.
            (_, Measure::Count | Measure::Bytes) => figure.weight / 2.0,
            // A total follows the name that it has changed with.
            _ if figure.name.is_none() => figure.weight * 0.9,
            _ => figure.weight,
        };
        changes.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        if changes.first().is_some_and(|first| first.name.as_deref() == Some("median")) {
            changes
                .retain(|one| one.section != Section::Steps || one.name.as_deref() != Some("mean"));
        }
        let (outcome, summary) = match changes.first() {
            Some(first) => (DiffOutcome::Changed, wording::change_sentence(first, per)),
            None if figures.iter().any(ComparedFigure::is_known) => {
                (DiffOutcome::NoDifference, "no difference".to_owned())
            }
            None => {
                (DiffOutcome::CannotTell, "the two profiles have no figure in common".to_owned())
            }
        };
        let [before, after] = [0, 1].map(|side| ComparedProfile {
            file: files[side].clone(),
            duration_seconds: analyses[side].duration_seconds,
            ranks: analyses[side].ranks().len(),
            steps: analyses[side].steps.map(|steps| steps.count),
            verdict: analyses[side].verdict.clone(),
        });
        let caveats = caveats(analyses, &figures);
        Self {
            version: DIFF_VERSION,
            outcome,
            summary,
            per,
            before,
            after,
            changes,
            figures,
            caveats,
        }
    }
}

fn step_figures(steps: [Option<StepSummary>; 2]) -> Vec<ComparedFigure> {
    let figure = |name, pick: fn(StepSummary) -> Option<f64>| {
        let values = steps.map(|side| pick(side?));
        ComparedFigure::new(Section::Steps, Some(name), Measure::SecondsEach, values)
    };
    let noise = |spread: fn(&StepSummary) -> f64| {
        let variances = steps.iter().flatten().map(|side| spread(side).powi(2) / side.count as f64);
        STANDARD_ERRORS * variances.sum::<f64>().sqrt()
    };
    let whole = steps.iter().flatten().map(|side| side.mean_seconds).fold(0.0, f64::max);
    let mean_noise = noise(|side| side.standard_deviation_seconds);
    // A median's standard error is about the interquartile range over the root of the count.
    let median_noise = noise(|side| side.interquartile_range_seconds);
    vec![
        figure("median", |side| Some(side.median_seconds)).judge(STEP_TIME, median_noise, whole),
        figure("data_wait", |side| side.data_wait_seconds).judge(SHARE_OF_TIME, mean_noise, whole),
        figure("mean", |side| Some(side.mean_seconds)).judge(STEP_TIME, mean_noise, whole),
    ]
}

fn share_figures(analyses: [&SavedAnalysis; 2]) -> Vec<ComparedFigure> {
    type Shares = fn(&SavedProcess) -> Option<&BTreeMap<String, f64>>;
    let figure = |section, name, values| {
        ComparedFigure::new(section, Some(name), Measure::Ratio, values).judge(
            SHARE_OF_TIME,
            0.0,
            1.0,
        )
    };
    let over_ranks = |section, name: &'static str, shares: Shares| {
        let mean = |analysis: &SavedAnalysis| {
            let (mut weighted, mut seconds) = (0.0, 0.0);
            for rank in analysis.ranks() {
                let Some(share) = shares(rank).and_then(|shares| shares.get(name)) else {
                    continue;
                };
                weighted += share * analysis.seconds_of(rank);
                seconds += analysis.seconds_of(rank);
            }
            (seconds > 0.0).then(|| weighted / seconds)
        };
        figure(section, name, analyses.map(mean))
    };
    let host =
        HOST_SHARES.map(|name| over_ranks(Section::HostTime, name, |one| one.time_ratios.as_ref()));
    let gpu = GPU_SHARES
        .map(|name| over_ranks(Section::GpuTime, name, |one| one.gpu_time_ratios.as_ref()));
    let utilization =
        figure(Section::GpuTime, "utilization", analyses.map(SavedAnalysis::gpu_utilization));
    host.into_iter().chain(gpu).chain([utilization]).collect()
}

fn caveats(analyses: [&SavedAnalysis; 2], figures: &[ComparedFigure]) -> Vec<String> {
    let mut caveats = Vec::new();
    let sides = ["the earlier profile", "the later profile"];
    let values: [fn(&ComparedFigure) -> Option<f64>; 2] = [|one| one.before, |one| one.after];
    for ((side, analysis), value) in sides.into_iter().zip(analyses).zip(values) {
        let sections = figures.chunk_by(|a, b| a.section == b.section);
        let lacking = sections.filter(|section| section.iter().all(|one| value(one).is_none()));
        let lacking: Vec<_> =
            lacking.map(|section| wording::contents(section[0].section)).collect();
        if !lacking.is_empty() {
            caveats.push(format!("not compared, since {side} has none: {}", lacking.join(", ")));
        }
        caveats.extend(analysis.cut_short.iter().map(|why| format!("{side} was cut short: {why}")));
        caveats.extend(analysis.caveats.iter().map(|caveat| format!("in {side}, {caveat}")));
    }
    if analyses[0].has_all_gpu_work() != analyses[1].has_all_gpu_work() {
        let caveat = "only one is from PyTorch's profiler, which slows a job down and times the \
                      runtime's calls in place of the driver's";
        caveats.push(caveat.to_owned());
    }
    caveats
}
