//! What the texts of jobs and incidents share: durations, indenting, and safety for a terminal.

use warpwatch_model::{text, units};

use crate::table::Table;

/// Formats a Unix time. The caller supplies this, since only it can read the host's time zone.
pub type ShowTime<'a> = &'a dyn Fn(f64) -> String;

/// Gives `4.20 s`, `12.5 min` or `1250 h`. GPU time is billed in hours, so there is no larger unit.
pub fn duration(seconds: f64) -> String {
    let with_unit = |value: f64, unit: &str| {
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        format!("{value:.decimals$} {unit}")
    };
    match seconds {
        ..120.0 => units::time(seconds.max(0.0)),
        ..3600.0 => with_unit(seconds / 60.0, "min"),
        _ => with_unit(seconds / 3600.0, "h"),
    }
}

pub fn bytes(bytes: u64) -> String {
    units::bytes(bytes as f64)
}

pub fn indented(lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| if line.is_empty() { line } else { format!("  {line}") })
}

/// Returns the title and the rows, without the columns in which no row has a value.
pub fn table_lines(mut table: Table) -> Vec<String> {
    // A line break in a cell would otherwise pass for the end of its row.
    table.rows.iter_mut().flatten().for_each(|cell| *cell = text::label(cell.as_bytes()));
    for column in (0..table.columns.len()).rev() {
        if table.rows.iter().all(|row| row[column].is_empty()) {
            table.columns.remove(column);
            table.rows.iter_mut().for_each(|row| drop(row.remove(column)));
        }
    }
    table.text().lines().skip(1).map(str::to_owned).collect()
}

/// Joins paragraphs with empty lines. A saved file may hold anything, so each line is made safe.
pub fn safe_text(paragraphs: impl IntoIterator<Item = Vec<String>>) -> String {
    let safe_line = |line: &String| text::long_name(line.as_bytes()) + "\n";
    let paragraphs = paragraphs.into_iter().filter(|lines| !lines.is_empty());
    paragraphs
        .map(|lines| lines.iter().map(safe_line).collect())
        .collect::<Vec<String>>()
        .join("\n")
}

pub fn notes<'a>(caveats: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    caveats.into_iter().map(|caveat| format!("Note: {caveat}")).collect()
}
