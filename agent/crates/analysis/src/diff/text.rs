//! Writes a comparison for a person: what changed most, and then the figures side by side.

use strum::VariantArray as _;
use warpwatch_model::{text, units};

use super::compare::{ComparedProfile, DiffOutcome, ProfileDiff};
use super::figure::{ComparedFigure, Section};
use super::wording::{change_sentence, contents, measure, name};
use crate::table::{Table, TableColumn as Column};

const MAX_CHANGES: usize = 6;
const MAX_ROWS: usize = 10;

pub fn diff_text(diff: &ProfileDiff) -> String {
    let mut lines = vec![describe("Before", &diff.before), describe("After ", &diff.after)];
    lines.extend(diff.caveats.iter().map(|caveat| format!("Note: {caveat}")));
    lines.push(String::new());
    lines.push(match diff.outcome {
        DiffOutcome::Changed => "What changed most".to_owned(),
        DiffOutcome::NoDifference => {
            "There is no difference beyond the usual variation between runs.".into()
        }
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
