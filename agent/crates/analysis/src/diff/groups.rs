//! Compares kernels, copies and ranges by name, for each step or second of one rank.

use std::collections::{BTreeMap, BTreeSet};

use super::figure::{Basis, ComparedFigure, Measure, Section, Threshold};
use super::saved::{SavedAnalysis, SavedGroup};

const AMOUNT: Threshold = Threshold { least_ratio: 0.1, least_weight: 0.01 };
const GPU_TIME: Threshold = Threshold { least_ratio: 0.1, least_weight: 0.01 };
/// The host's times vary far more between like runs than the GPU's.
const HOST_TIME: Threshold = Threshold { least_ratio: 0.25, least_weight: 0.05 };
/// Any kernel may be behind these names.
const PLACEHOLDERS: [&str; 2] = ["unknown", "other"];

/// The totals of one name, for each step or second of one rank.
#[derive(Clone, Copy)]
struct Amounts {
    count: f64,
    bytes: Option<f64>,
    seconds: Option<f64>,
}

impl Amounts {
    const NOTHING: Self = Self { count: 0.0, bytes: Some(0.0), seconds: Some(0.0) };

    fn plus(self, other: Self) -> Self {
        let add = |a: Option<f64>, b: Option<f64>| Some(a? + b?);
        Self {
            count: self.count + other.count,
            bytes: add(self.bytes, other.bytes),
            seconds: add(self.seconds, other.seconds),
        }
    }
}

/// One section of one profile.
struct Side<'a> {
    by_name: BTreeMap<&'a str, Amounts>,
    /// This is `None` if the profile does not show this section.
    total: Option<Amounts>,
    /// Whether a name that is not listed did not occur.
    is_complete: bool,
    /// The length of one step or second.
    unit_seconds: f64,
    /// What one call more or less in each rank, at the profile's edges, does to a count.
    count_noise: f64,
}

impl<'a> Side<'a> {
    fn of(analysis: &'a SavedAnalysis, section: Section, basis: Basis) -> Self {
        let (groups, is_complete) = match section {
            Section::Kernels => (&analysis.kernels, analysis.has_host_calls()),
            Section::Copies => (&analysis.copies, analysis.has_host_calls()),
            Section::GpuKernels => (&analysis.gpu_kernels, analysis.has_all_gpu_work()),
            Section::GpuMemoryOperations => {
                (&analysis.gpu_memory_operations, analysis.has_all_gpu_work())
            }
            _ => (&analysis.ranges, false),
        };
        let steps = analysis.steps.filter(|_| basis == Basis::Step);
        let units = steps.map_or(analysis.rank_seconds(), |steps| steps.count as f64);
        let amounts = |group: &SavedGroup| match group.per_step.filter(|_| steps.is_some()) {
            Some(each) => Amounts { count: each.count, bytes: each.bytes, seconds: each.seconds },
            None => Amounts {
                count: group.count / units,
                bytes: group.bytes.map(|bytes| bytes / units),
                seconds: group.gpu_seconds.or(group.host_seconds).map(|seconds| seconds / units),
            },
        };
        let is_of_kernels = matches!(section, Section::Kernels | Section::GpuKernels);
        let mut by_name = BTreeMap::new();
        for group in groups {
            let sum = by_name
                .entry(if is_of_kernels { without_parameters(&group.name) } else { &group.name })
                .or_insert(Amounts::NOTHING);
            *sum = sum.plus(amounts(group));
        }
        let total = by_name.values().copied().fold(Amounts::NOTHING, Amounts::plus);
        let hidden = PLACEHOLDERS.iter().filter_map(|name| by_name.remove(name)).count();
        Self {
            by_name,
            total: (is_complete || !groups.is_empty()).then_some(total),
            is_complete: is_complete && hidden == 0,
            unit_seconds: steps.map_or(1.0, |steps| steps.mean_seconds),
            count_noise: analysis.ranks().len().max(1) as f64 / units,
        }
    }

    /// `None` as the name means the total.
    fn get(&self, name: Option<&str>) -> Option<Amounts> {
        let Some(name) = name else { return self.total };
        self.by_name.get(name).copied().or(self.is_complete.then_some(Amounts::NOTHING))
    }
}

/// A library's upgrade often changes its kernels' parameters, and they are still the same kernels.
fn without_parameters(kernel: &str) -> &str {
    let mut depth = 0;
    let opening = kernel.bytes().rposition(|byte| {
        depth += i64::from(byte == b')') - i64::from(byte == b'(');
        depth == 0
    });
    opening.filter(|at| *at > 0 && kernel.ends_with(')')).map_or(kernel, |at| &kernel[..at])
}

/// Returns the figures of one of the sections that list names.
pub fn compare(
    analyses: [&SavedAnalysis; 2],
    section: Section,
    basis: Basis,
) -> Vec<ComparedFigure> {
    let mut sides = analyses.map(|analysis| Side::of(analysis, section, basis));
    if section.is_on_gpu() && analyses.iter().any(|analysis| analysis.has_all_gpu_work()) {
        // The total of some records says nothing beside that of all work.
        for (side, analysis) in sides.iter_mut().zip(analyses) {
            side.total.take_if(|_| !analysis.has_all_gpu_work());
        }
    }
    let names: BTreeSet<_> = sides.iter().flat_map(|side| side.by_name.keys().copied()).collect();
    // Ranges nest, so their total means nothing.
    let has_total = section != Section::Ranges
        && sides.iter().any(|side| side.total.is_some_and(|total| total.count > 0.0));
    let rows = has_total.then_some(None).into_iter().chain(names.into_iter().map(Some));
    let mut figures: Vec<_> = rows.flat_map(|name| compare_name(&sides, section, name)).collect();
    figures.retain(|figure| figure.before > Some(0.0) || figure.after > Some(0.0));
    figures.sort_by(|a, b| {
        a.name.is_some().cmp(&b.name.is_some()).then(b.weight.total_cmp(&a.weight))
    });
    figures
}

fn compare_name(sides: &[Side; 2], section: Section, name: Option<&str>) -> Vec<ComparedFigure> {
    let amounts = sides.each_ref().map(|side| side.get(name));
    let figure = |measure, pick: fn(Amounts) -> Option<f64>| {
        ComparedFigure::new(section, name, measure, amounts.map(|side| pick(side?)))
    };
    let larger_total = |pick: fn(Amounts) -> Option<f64>| {
        sides.iter().filter_map(|side| pick(side.total?)).fold(0.0, f64::max)
    };
    let counts = amounts.map(|side| side.map_or(0.0, |side| side.count));
    let count_noise = sides[0].count_noise.max(sides[1].count_noise);
    let unit_seconds = sides[0].unit_seconds.max(sides[1].unit_seconds);
    let is_on_gpu = section.is_on_gpu();
    let time_threshold = if is_on_gpu { GPU_TIME } else { HOST_TIME };
    // The same edges that make a count uncertain make its bytes and its time so.
    let noise_of = |pick: fn(Amounts) -> Option<f64>| {
        let each = amounts.iter().flatten().filter_map(|side| Some(pick(*side)? / side.count));
        each.filter(|each| each.is_finite()).fold(0.0, f64::max) * count_noise
    };

    let mut figures = Vec::new();
    if is_on_gpu && (name.is_none() || counts.contains(&0.0)) {
        let seconds = figure(Measure::Seconds, |side| side.seconds);
        figures.push(seconds.judge(time_threshold, noise_of(|side| side.seconds), unit_seconds));
    } else if name.is_some() {
        let each = figure(Measure::SecondsEach, |side| Some(side.seconds? / side.count));
        figures.push(each.judge(time_threshold, 0.0, unit_seconds / counts[0].min(counts[1])));
    }
    if matches!(section, Section::Copies | Section::GpuMemoryOperations) {
        let (noise, whole) = (noise_of(|side| side.bytes), larger_total(|total| total.bytes));
        let bytes = figure(Measure::Bytes, |side| side.bytes);
        // Copies that have grown show in the size of each, however few they are.
        let noise = if (counts[0] - counts[1]).abs() < count_noise / 2.0 { 0.0 } else { noise };
        figures.push(bytes.judge(AMOUNT, noise, whole));
    }
    let count = figure(Measure::Count, |side| Some(side.count));
    figures.push(count.judge(AMOUNT, count_noise, larger_total(|total| Some(total.count))));
    figures
}
