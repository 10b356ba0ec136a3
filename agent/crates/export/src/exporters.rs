//! The exporters' own statistics.

use warpwatch_model::exports::ExportStatistics;
use warpwatch_model::snapshot::Snapshot;

use crate::family::{Labels, Page};

pub fn add(page: &mut Page, snapshot: &Snapshot) {
    let rows = || {
        snapshot
            .agent
            .exports
            .0
            .iter()
            .map(|(name, all)| (Labels::default().with("exporter", name), all))
    };
    let info = rows().map(|(labels, all)| (labels.with("endpoint", &all.endpoint), 1.0));
    page.gauge(
        "warpwatch_export_info",
        "Always 1; the label is where the exporter delivers.",
        info,
    );
    let tries = rows().flat_map(|(labels, all)| {
        [("success", all.successes), ("failure", all.failures)]
            .map(|(result, count)| (labels.clone().with("result", result), count as f64))
    });
    page.counter("warpwatch_exports_total", "Collections, by whether they were delivered.", tries);

    let mut gauge = |name, help, read: fn(&ExportStatistics) -> Option<f64>| {
        page.gauge(name, help, rows().filter_map(|(labels, all)| Some((labels, read(all)?))));
    };
    gauge("warpwatch_export_families", "Metric families in the last delivery.", |all| {
        Some(all.last?.0.families as f64)
    });
    gauge("warpwatch_export_series", "Series in the last delivery.", |all| {
        Some(all.last?.0.series as f64)
    });
    gauge("warpwatch_export_duration_seconds", "How long the last delivery took.", |all| {
        Some(all.last?.0.took.as_secs_f64())
    });
    gauge(
        "warpwatch_export_last_success_timestamp_seconds",
        "When the last delivery was made.",
        |all| Some(all.last?.1.as_secs_f64()),
    );
}
