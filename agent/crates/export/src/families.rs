//! Walks all the metric families of a snapshot, which every format is made from.

use anyhow::Result;
use prometheus::proto::{MetricFamily, MetricType};
use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

use crate::{family, metrics};

/// One at a time, since all of them together are many times the size of their text.
pub fn families(
    snapshot: &Snapshot,
    mut take: impl FnMut(MetricFamily) -> Result<()>,
) -> Result<ExportSize> {
    let (mut size, mut outcome) = (ExportSize::default(), Ok(()));
    metrics::add(
        &mut family::Page(&mut |family| {
            // A histogram has its last bucket, its sum and its count beside the others.
            let is_histogram = family.get_field_type() == MetricType::HISTOGRAM;
            let first = family.get_metric().first().filter(|_| is_histogram);
            let each = first.map_or(1, |metric| metric.get_histogram().get_bucket().len() + 3);
            (size.families, size.series) =
                (size.families + 1, size.series + each * family.get_metric().len());
            if outcome.is_ok() {
                outcome = take(family);
            }
        }),
        snapshot,
    );
    outcome.map(|()| size)
}
