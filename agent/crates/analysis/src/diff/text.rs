//! Writes a comparison for a person: what changed most, and then the figures side by side.

use strum::VariantArray as _;
use warpwatch_model::{text, units};

use super::compare::{Basis, ComparedProfile, DiffOutcome, ProfileDiff};
use super::figure::{ComparedFigure, Measure, Section};
use crate::table::{Table, TableColumn as Column};

const MAX_CHANGES: usize = 6;
const MAX_ROWS: usize = 10;
const MAX_NAME_CHARS: usize = 70;

pub fn diff_text(diff: &ProfileDiff) -> String {
    let mut lines = vec![describe("Before", &diff.before), describe("After ", &diff.after)];
    lines.extend(diff.caveats.iter().map(|caveat| format!("Note: {caveat}")));
    lines.push(String::new());
    lines.push(match diff.outcome {
        DiffOutcome::Changed => "What changed most".to_owned(),
        DiffOutcome::NoDifference => "There is no difference beyond what like runs have.".into(),
        DiffOutcome::CannotTell => format!("Cannot compare them: {}.", diff.summary),
    });
    let changes = diff.changes.iter().take(MAX_CHANGES);
    lines.extend(changes.map(|change| format!("  {}", change_sentence(change, diff.per))));
    if let Some(more @ 1..) = diff.changes.len().checked_sub(MAX_CHANGES) {
        lines.push(format!("  and {more} more; the tables mark changes with *"));
    }
    // A saved file may hold anything, so every line is made safe for a terminal.
    let head = lines.iter().map(|line| text::long_name(line.as_bytes()) + "\n");
    let tables = Section::VARIANTS.iter().filter_map(|section| table(diff, *section));
    head.chain(tables.map(|table| table.text())).collect()
}

fn describe(side: &str, profile: &ComparedProfile) -> String {
    let ComparedProfile { file, ranks, verdict, .. } = profile;
    let noun = if *ranks == 1 { "rank" } else { "ranks" };
    let steps = profile.steps.map(|steps| format!(", {steps} steps in all")).unwrap_or_default();
    let length = units::time(profile.duration_seconds);
    format!("{side}  {file}: {length} of {ranks} {noun}{steps}, verdict {verdict}")
}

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
fn name(figure: &ComparedFigure) -> String {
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

fn measure(figure: &ComparedFigure, per: Basis) -> String {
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

/// Returns `None` for a section that one profile lacks, which a caveat names.
fn table(diff: &ProfileDiff, section: Section) -> Option<Table> {
    let mut figures: Vec<_> = diff.figures.iter().filter(|one| one.section == section).collect();
    figures.iter().find(|figure| figure.is_known())?;
    let mut title = contents(section).to_owned();
    title[..1].make_ascii_uppercase();
    if figures.len() > MAX_ROWS {
        title += &format!(" (the first {MAX_ROWS} rows of {}; --json has all)", figures.len());
        figures.sort_by_key(|figure| figure.name.is_some() && !figure.has_changed);
    }
    let row = |figure: &&ComparedFigure| {
        let [before, after] = figure.value_texts();
        let mark = if figure.has_changed { "*" } else { "" };
        [
            mark.into(),
            before,
            after,
            figure.difference_text(),
            measure(figure, diff.per),
            name(figure),
        ]
    };
    let [before, after, change] = ["before", "after", "change"].map(Column::right);
    let columns =
        [Column::left(""), before, after, change, Column::left("figure"), Column::left("of")];
    Some(Table::new(title, columns, figures.iter().take(MAX_ROWS).map(row)))
}
