//! Makes a table row for each metric.

use std::collections::BTreeSet;

use sim::Page;
use sim::reference::{LABEL_SETS, listed_name};
use warpwatch_export::device_families::{FAMILIES, Series};
use warpwatch_export::{DcgmMetric, dcgm_metrics};
use warpwatch_model::device::Figure;

use crate::tests::recorded::replayed_page;

pub struct Row {
    pub name: String,
    /// The header of a table with such rows.
    pub header: &'static str,
    pub line: String,
}

pub fn all() -> Vec<Row> {
    let page = Page::parse(replayed_page()).unwrap();
    let comments: Vec<_> = page.text.lines().filter(|line| line.starts_with('#')).collect();
    let own = comments.as_chunks().0.iter().map(|[help, kind]| {
        let (name, help) = help["# HELP ".len()..].split_once(' ').unwrap();
        let (kind, labels) = (kind.rsplit(' ').next().unwrap(), labels_cell(&page, name));
        Row {
            name: name.to_owned(),
            header: "| Name | Type | Labels | Meaning |",
            line: format!("| `{name}` | {kind} | {labels} | {help} |"),
        }
    });
    own.chain(dcgm_metrics().map(dcgm_row)).collect()
}

/// The letter of the metric's label set, if it has one, and then its other labels.
fn labels_cell(page: &Page, name: &str) -> String {
    // A selector would be checked against the reference that this is about to replace.
    let series = [name, &format!("{name}_count")];
    let samples = page.samples.iter().filter(|sample| series.contains(&sample.name.as_str()));
    let labels: BTreeSet<_> =
        samples.flat_map(|sample| sample.labels.keys().map(String::as_str)).collect();
    let [process, device, workload] = LABEL_SETS;
    let set = if labels.contains("pid") {
        Some(process)
    } else if labels.contains("index") {
        Some(device)
    } else if labels.contains("hostname") || labels.contains("communicator") {
        None
    } else {
        name.starts_with("gpu_").then_some(workload)
    };
    let is_in_set =
        |label: &str| set.is_some_and(|(_, all)| all.split(' ').any(|one| one == label));
    let others = labels.into_iter().filter(|label| !is_in_set(label));
    let others = others.map(|label| format!("`{}`", listed_name(label)));
    let words: Vec<_> =
        set.map(|(letter, _)| letter.to_owned()).into_iter().chain(others).collect();
    words.join(", ")
}

fn dcgm_row(DcgmMetric { name, help, is_counter, figure }: DcgmMetric) -> Row {
    let kind = if is_counter { "counter" } else { "gauge" };
    let own = match figure {
        None => "gpu_xid_errors_total".to_owned(),
        Some(Figure::NvLinkThroughput) => "rate(gpu_nvlink_bytes_total[1m])".to_owned(),
        Some(figure) => own_series(figure).expect(name),
    };
    Row {
        name: name.to_owned(),
        header: "| Name | Type | Meaning | The agent's own metric |",
        line: format!("| `{name}` | {kind} | {help} | `{own}` |"),
    }
}

/// The selector of the agent's own series with this reading.
fn own_series(wanted: Figure) -> Option<String> {
    FAMILIES.iter().find_map(|family| match family.series {
        Series::One(figure) => (figure == wanted).then(|| format!("gpu_{}", family.name)),
        Series::By(label, values) => {
            let (value, _) = values.iter().find(|(_, figure)| *figure == wanted)?;
            Some(format!("gpu_{}{{{label}=\"{value}\"}}", family.name))
        }
    })
}
