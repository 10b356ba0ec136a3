//! Turns a snapshot into metric families, from which every format is made. The metric reference,
//! docs/reference/metrics.md, is generated from the names and help texts in these modules, and from
//! the notes in the engine's tests/reference/metrics.md.in.

mod agent;
mod counters;
mod dcgm;
mod devices;
mod exporters;
mod faults;
mod findings;
mod history;
mod processes;
mod ranks;
mod recordings;
mod records;
mod steps;
mod usage;
mod workloads;
mod writer;

use anyhow::Result;
use prometheus::proto::{MetricFamily, MetricType};
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

pub use self::dcgm::{DcgmMetric, dcgm_metrics};
use self::writer::{FamilyWriter, SeriesStart};

/// Calls `consume` with each family, until it fails. Families are built one at a time, since all of
/// them together take many times the memory of their text.
pub fn for_each_family(
    snapshot: &Snapshot,
    mut consume: impl FnMut(MetricFamily) -> Result<()>,
) -> Result<ExportSize> {
    for_each_family_with_starts(snapshot, |family, _| consume(family))
}

/// Works like [`for_each_family`], and also gives the start of each of the family's series.
pub fn for_each_family_with_starts(
    snapshot: &Snapshot,
    mut consume: impl FnMut(MetricFamily, &[SeriesStart]) -> Result<()>,
) -> Result<ExportSize> {
    let mut size = ExportSize::default();
    let mut result = Ok(());
    let consume = &mut |family, starts: &[_]| {
        size.families += 1;
        size.series += count_series(&family);
        if result.is_ok() {
            result = consume(family, starts);
        }
    };
    let writer = &mut FamilyWriter { consume, default_start: None };
    findings::add(writer, snapshot);
    devices::add(writer, snapshot);
    if snapshot.serves_dcgm_names {
        dcgm::add(writer, snapshot);
    }
    // Up to here the counters are the driver's. The agent keeps the rest.
    writer.default_start = snapshot.agent.started_at;
    faults::add(writer, snapshot);
    processes::add(writer, snapshot);
    ranks::add(writer, snapshot);
    workloads::add(writer, snapshot);
    usage::add(writer, snapshot);
    agent::add(writer, snapshot);
    history::add(writer, snapshot);
    exporters::add(writer, snapshot);
    recordings::add(writer, snapshot);
    result.map(|()| size)
}

fn count_series(family: &MetricFamily) -> usize {
    let metrics = family.get_metric();
    match metrics.first() {
        // Beside its listed buckets, a histogram has the `+Inf` bucket, a sum and a count.
        Some(first) if family.get_field_type() == MetricType::HISTOGRAM => {
            metrics.len() * (first.get_histogram().get_bucket().len() + 3)
        }
        _ => metrics.len(),
    }
}
