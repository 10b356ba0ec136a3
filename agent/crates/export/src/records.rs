//! The metrics that come from records. They alone have device-side time.

use warpwatch_model::ledger::{RecordLabels, WorkloadTotals};
use warpwatch_model::records::{BUILT_IN, RecordMetricId};
use warpwatch_model::snapshot::Snapshot;

use crate::family::{Labels, NANOSECONDS, Page, UNKNOWN};

fn with_gpu(labels: &Labels, uuid: &Option<std::sync::Arc<str>>) -> Labels {
    labels.clone().with("uuid", uuid.as_deref().unwrap_or(UNKNOWN))
}

fn with_work(labels: &Labels, label: &str, work: &RecordLabels) -> Labels {
    with_gpu(labels, &work.uuid)
        .with(label, &work.name)
        .with("result", if work.failed { "failure" } else { "success" })
        .with("source", if work.is_from_profiler { "profiler" } else { "application" })
}

pub fn add(page: &mut Page, rows: &[(Labels, &WorkloadTotals)], snapshot: &Snapshot) {
    let kernels = rows.iter().flat_map(|(labels, totals)| {
        totals
            .records
            .kernels
            .iter()
            .map(|(work, times)| (with_work(labels, "kernel", work), times))
    });
    page.histogram(
        "gpu_kernel_execution_seconds",
        "Device-side time of kernels, from records.",
        NANOSECONDS,
        kernels,
    );
    let memory = || {
        rows.iter().flat_map(|(labels, totals)| {
            totals
                .records
                .memory
                .iter()
                .map(|(work, sums)| (with_work(labels, "operation", work), sums))
        })
    };
    page.histogram(
        "gpu_memory_operation_seconds",
        "Device-side time of memory operations, from records.",
        NANOSECONDS,
        memory().map(|(labels, (times, _))| (labels, times)),
    );
    page.counter(
        "gpu_memory_operation_bytes_total",
        "Bytes in memory operations, from records.",
        memory().filter_map(|(labels, (_, bytes))| Some((labels, (*bytes)? as f64))),
    );
    let windows = || {
        rows.iter().flat_map(|(labels, totals)| {
            totals.records.windows.iter().map(|(uuid, sums)| (with_gpu(labels, uuid), sums))
        })
    };
    page.counter(
        "gpu_profiler_windows_total",
        "Windows that a profiler has reported.",
        windows().map(|(labels, (count, _))| (labels, *count as f64)),
    );
    page.counter(
        "gpu_profiler_window_seconds_total",
        "Time that those windows covered. Figures with source=profiler are of this time only.",
        windows().map(|(labels, (_, sum))| (labels, *sum as f64 / NANOSECONDS)),
    );
    add_values(page, rows, snapshot);
}

fn add_values(page: &mut Page, rows: &[(Labels, &WorkloadTotals)], snapshot: &Snapshot) {
    let values = |wanted: RecordMetricId, label| {
        rows.iter().flat_map(move |(labels, totals)| {
            let own =
                totals.records.values.iter().filter(move |((metric, ..), _)| *metric == wanted);
            own.map(move |((_, name, uuid), value)| {
                (with_gpu(labels, uuid).with(label, name), value.get())
            })
        })
    };
    for (index, metric) in BUILT_IN.iter().enumerate() {
        page.gauge(metric.name, metric.help, values(RecordMetricId::BuiltIn(index), "kernel"));
    }
    page.gauge(
        "gpu_memory_operation_bandwidth_bytes_per_second",
        "The bandwidth that memory operations had.",
        values(RecordMetricId::OperationBandwidth, "operation"),
    );
    for (index, metric) in snapshot.record_metrics.iter().enumerate() {
        let values = values(RecordMetricId::Custom { index, is_sum: metric.is_sum() }, "kernel");
        match metric.is_sum() {
            true => page.counter(&metric.name, &metric.help, values),
            false => page.gauge(&metric.name, &metric.help, values),
        }
    }
}
