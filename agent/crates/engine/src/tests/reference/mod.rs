//! Generates docs/reference/metrics.md. The prose is in metrics.md.in, where a line such as
//! `@table gpu_up gpu_mig_*` becomes the table of those metrics. Their types, labels and help texts
//! come from the page that the agent serves.

mod rows;

use std::collections::BTreeSet;

use warpwatch_export::device_families::{FAMILIES, Series};
use warpwatch_model::losses::Loss;

use self::rows::Row;

const TEMPLATE: &str = include_str!("metrics.md.in");
const TABLE_MARK: &str = "@table ";
/// The notes name these labels, which only look like metrics.
const NOT_METRICS: [&str; 1] = ["gpu_instance"];

/// A pattern is a name, or a prefix and `*`.
fn matching<'a>(pattern: &str, rows: &'a [Row]) -> Vec<&'a Row> {
    let matches = |row: &&Row| match pattern.strip_suffix('*') {
        Some(prefix) => row.name.starts_with(prefix),
        None => row.name == pattern,
    };
    rows.iter().filter(matches).collect()
}

fn table(patterns: &str, rows: &[Row]) -> String {
    let chosen: Vec<_> = patterns.split(' ').flat_map(|pattern| matching(pattern, rows)).collect();
    let header = chosen.first().expect(patterns).header;
    let lines: Vec<_> = chosen.iter().map(|row| row.line.as_str()).collect();
    format!("{header}\n|---|---|---|---|\n{}", lines.join("\n"))
}

#[test]
fn the_metrics_reference_is_what_the_code_generates() {
    let rows = rows::all();
    let expand = |line: &str| match line.strip_prefix(TABLE_MARK) {
        Some(patterns) => table(patterns, &rows) + "\n",
        None => format!("{line}\n"),
    };
    let text: String = TEMPLATE.lines().map(expand).collect();
    sim::assert_golden("docs/reference/metrics.md", &text);
}

#[test]
fn every_metric_is_in_exactly_one_table_of_the_metrics_reference() {
    let rows = rows::all();
    let tables = TEMPLATE.lines().filter_map(|line| line.strip_prefix(TABLE_MARK));
    let mut listed = Vec::new();
    for pattern in tables.flat_map(|patterns| patterns.split(' ')) {
        let found = matching(pattern, &rows);
        assert!(!found.is_empty(), "{pattern} in metrics.md.in matches no metric");
        listed.extend(found.into_iter().map(|row| &row.name));
    }
    for Row { name, .. } in &rows {
        let count = listed.iter().filter(|listed| **listed == name).count();
        assert_eq!(count, 1, "{name} is in {count} tables of metrics.md.in");
    }
}

#[test]
fn the_notes_of_the_metrics_reference_name_only_metrics_that_exist() {
    let notes = TEMPLATE.lines().filter(|line| !line.starts_with(TABLE_MARK));
    let unknown: BTreeSet<_> = notes.flat_map(sim::reference::unknown_metrics).collect();
    assert_eq!(unknown, BTreeSet::from(NOT_METRICS));
    let rows = rows::all();
    let words = TEMPLATE.split('`').filter(|word| word.starts_with("DCGM_FI_"));
    for word in words.filter(|word| *word != "DCGM_FI_DRIVER_VERSION") {
        assert!(!matching(word, &rows).is_empty(), "{word} is no metric");
    }
}

#[test]
fn the_metrics_reference_explains_every_label_set_device_label_and_reason_for_a_loss() {
    let of_devices = FAMILIES.iter().flat_map(|family| match family.series {
        Series::One(_) => &[][..],
        Series::By(_, values) => values,
    });
    let values = of_devices.map(|(value, _)| *value);
    let reasons = Loss::ALL.iter().map(|loss| loss.name());
    let labels = sim::reference::LABEL_SETS.iter().flat_map(|(_, labels)| labels.split(' '));
    for word in values.chain(reasons).chain(labels) {
        assert!(TEMPLATE.contains(&format!("`{word}`")), "metrics.md.in lacks `{word}`");
    }
}
