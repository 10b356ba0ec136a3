//! The `warpwatch_export` metrics: where each exporter delivers, and how its deliveries have gone.

use std::time::Duration;

use warpwatch_model::exports::ExportSize;
use warpwatch_model::snapshot::Snapshot;

use super::writer::{FamilyWriter, Labels};

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let rows = || {
        snapshot
            .agent
            .exports
            .0
            .iter()
            .map(|(name, statistics)| (Labels::default().with("exporter", name), statistics))
    };
    let info =
        rows().map(|(labels, statistics)| (labels.with("endpoint", &statistics.endpoint), 1.0));
    writer.gauge(
        "warpwatch_export_info",
        "Always 1; the label is where the exporter delivers.",
        info,
    );
    let attempts = rows().flat_map(|(labels, statistics)| {
        [("success", statistics.successes), ("failure", statistics.failures)]
            .map(|(result, count)| (labels.clone().with("result", result), count as f64))
    });
    writer.counter(
        "warpwatch_exports_total",
        "Attempts to deliver an export, by their result.",
        attempts,
    );
    writer.counter(
        "warpwatch_export_dropped_records_total",
        "Finished jobs and incidents that found the exporter's queue full, or that its receiver refused.",
        rows().filter_map(|(labels, statistics)| Some((labels, statistics.dropped? as f64))),
    );

    let mut last_delivery = |name, help, read: fn(ExportSize, Duration) -> f64| {
        let samples = rows().filter_map(|(labels, statistics)| {
            let (size, unix_time) = statistics.last?;
            Some((labels, read(size, unix_time)))
        });
        writer.gauge(name, help, samples);
    };
    last_delivery(
        "warpwatch_export_families",
        "Metric families in the last delivery.",
        |size, _| size.families as f64,
    );
    last_delivery("warpwatch_export_series", "Series in the last delivery.", |size, _| {
        size.series as f64
    });
    last_delivery(
        "warpwatch_export_duration_seconds",
        "How long the last delivery took.",
        |size, _| size.took.as_secs_f64(),
    );
    last_delivery(
        "warpwatch_export_last_success_timestamp_seconds",
        "When the last delivery was made.",
        |_, unix_time| unix_time.as_secs_f64(),
    );
}
