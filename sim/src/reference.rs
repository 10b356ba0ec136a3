//! The metrics and labels in docs/reference/metrics.md, which a test generates from the code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::{Context as _, Result, ensure};

/// The reference abbreviates these sets of labels. The largest comes first.
pub const LABEL_SETS: [(&str, &str); 3] = [
    ("P", "pid comm namespace pod container slurm_job unit uuid generation"),
    ("D", "hostname uuid index"),
    ("W", "namespace pod container slurm_job unit"),
];

const OWN_PREFIXES: [&str; 3] = ["gpu_", "npu_", "warpwatch_"];
/// [`FAMILIES`] lacks the metrics that a test's configuration defines, and other exporters' names.
const FOREIGN_PREFIXES: [&str; 4] = ["custom_", "DCGM_FI_", "nccl_", "node_"];

pub struct Family {
    /// `counter`, `gauge` or `histogram`.
    pub kind: &'static str,
    pub labels: BTreeSet<&'static str>,
}

pub static FAMILIES: LazyLock<BTreeMap<&str, Family>> = LazyLock::new(|| {
    include_str!("../../docs/reference/metrics.md").lines().filter_map(parse_row).collect()
});

fn parse_row(row: &'static str) -> Option<(&'static str, Family)> {
    let mut cells = row.strip_prefix("| `")?.split('|').map(|cell| cell.trim_matches([' ', '`']));
    let (name, kind, labels) = (cells.next()?, cells.next()?, cells.next()?);
    // The page has other tables too, such as those of label sets and of dcgm-exporter's names.
    if !has_own_prefix(name) || !["counter", "gauge", "histogram"].contains(&kind) {
        return None;
    }
    let expand = |word: &'static str| {
        let set = LABEL_SETS.iter().find(|(letter, _)| *letter == word);
        set.map_or(word.trim_matches('`'), |(_, labels)| labels).split_whitespace()
    };
    Some((name, Family { kind, labels: labels.split(", ").flat_map(expand).collect() }))
}

fn has_own_prefix(word: &str) -> bool {
    OWN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
}

/// The words of a text that look like the agent's metrics, and are none. A word that ends in `_`
/// stands for the metrics that begin with it.
pub fn unknown_metrics(text: &str) -> BTreeSet<&str> {
    let is_known = |word: &str| {
        let is_prefix = word.ends_with('_') && FAMILIES.keys().any(|name| name.starts_with(word));
        is_prefix || FAMILIES.contains_key(word) || family_of(word).is_some()
    };
    // A colon belongs to the name of a recording rule.
    let words = text.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    words.filter(|word| has_own_prefix(word) && !is_known(word)).collect()
}

/// The family that a series belongs to. A histogram has series only under its three suffixes.
pub fn family_of(series: &str) -> Option<&'static Family> {
    let histogram = ["_bucket", "_sum", "_count"]
        .iter()
        .find_map(|suffix| FAMILIES.get(series.strip_suffix(suffix)?))
        .filter(|family| family.kind == "histogram");
    histogram.or_else(|| FAMILIES.get(series).filter(|family| family.kind != "histogram"))
}

/// The labels of pods have names that the operator chooses, so the reference lists them as one.
pub fn listed_name(label: &str) -> &str {
    if label.starts_with("label_") { "label_*" } else { label }
}

/// Fails for a name or a label that no agent serves, since a test of its absence could not fail.
pub fn check(series: &str, labels: &[(&str, &str)]) -> Result<()> {
    if FOREIGN_PREFIXES.iter().any(|prefix| series.starts_with(prefix)) {
        return Ok(());
    }
    let family = family_of(series).with_context(|| format!("the reference has no {series}"))?;
    for (label, _) in labels {
        let is_bound = *label == "le" && series.ends_with("_bucket");
        ensure!(
            is_bound || family.labels.contains(listed_name(label)),
            "{series} has no label {label}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_metric_or_prefix_is_found_in_a_text() {
        let text = "`gpu_up`, gpu_upp{a}, rate(gpu_workload_step_duration_seconds_sum[1m]), \
                    npu_*, gpu_mog_*, gpu_up_sum and usage:gpu_owner:timestamp";
        assert_eq!(unknown_metrics(text), ["gpu_mog_", "gpu_up_sum", "gpu_upp"].into());
    }
}
