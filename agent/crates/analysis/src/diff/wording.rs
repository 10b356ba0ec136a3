//! Puts a comparison's sections, figures and changes into words.

use warpwatch_model::text;

use super::figure::{Basis, ComparedFigure, Measure, Section};

const MAX_NAME_CHARS: usize = 70;

/// What a section has, in words.
pub(super) fn contents(section: Section) -> &'static str {
    match section {
        Section::Steps => "steps",
        Section::HostTime => "shares of host-side time",
        Section::GpuTime => "shares of the GPU's time",
        Section::GpuKernels => "kernels on the GPU",
        Section::GpuMemoryOperations => "memory operations on the GPU",
        Section::Kernels => "launches",
        Section::Copies => "copies",
        Section::Ranges => "ranges",
    }
}

/// The names of steps and shares are keys of the JSON, and all others are the job's own.
pub(super) fn name(figure: &ComparedFigure) -> String {
    let words = match (figure.section, figure.name.as_deref()) {
        (_, None) => "all",
        (Section::Steps, Some("median")) => "median step time",
        (Section::Steps, Some("mean")) => "mean step time",
        (Section::Steps, Some("data_wait")) => "wait for data in each step",
        (Section::HostTime, Some("before_input")) => "in gaps that end with an upload",
        (Section::HostTime, Some("elsewhere")) => "in other work outside the driver",
        (Section::HostTime, Some("other_calls")) => "in other calls",
        (Section::GpuTime, Some("collectives")) => "in collectives alone",
        (Section::GpuTime, Some("utilization")) => "busy, by NVML",
        (_, Some(name)) => name,
    };
    let words = text::long_name(words.as_bytes());
    match words.char_indices().nth(MAX_NAME_CHARS) {
        Some((end, _)) => format!("{}…", &words[..end]),
        None => words,
    }
}

pub(super) fn measure(figure: &ComparedFigure, per: Basis) -> String {
    let is_on_gpu = figure.section.is_on_gpu();
    let (time, per) = (if is_on_gpu { "GPU time" } else { "host time" }, <&str>::from(per));
    match figure.measure {
        Measure::SecondsEach if figure.section == Section::Steps => "host time".to_owned(),
        Measure::SecondsEach => format!("{time} of each"),
        Measure::Ratio => "share".to_owned(),
        Measure::Count => format!("count a {per}"),
        Measure::Bytes => format!("bytes a {per}"),
        Measure::Seconds => format!("{time} a {per}"),
    }
}

/// Gives a sentence such as `median step time: 100 ms to 130 ms (+30%)`.
pub(super) fn change_sentence(figure: &ComparedFigure, per: Basis) -> String {
    let (name, contents) = (name(figure), contents(figure.section));
    let what = match (figure.section, &figure.name) {
        (Section::Steps, _) => name,
        (Section::HostTime, _) => format!("host-side time {name}"),
        (Section::GpuTime, _) => format!("GPU {name}"),
        (_, None) => format!("all {contents}, {}", measure(figure, per)),
        (_, Some(_)) => format!("{name} among {contents}, {}", measure(figure, per)),
    };
    let [before, after] = figure.value_texts();
    format!("{what}: {before} to {after} ({})", figure.difference_text())
}
