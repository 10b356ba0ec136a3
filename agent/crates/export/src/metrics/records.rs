//! The metrics that come from records: the measurements that applications and profilers send to
//! records.sock. These are the only metrics with device-side time.

use warpwatch_model::ledger::{RecordLabels, WorkloadTotals};
use warpwatch_model::records::{BUILT_IN, RecordMetricId};
use warpwatch_model::snapshot::Snapshot;

use super::writer::{FamilyWriter, Labels, NANOS_PER_SECOND, UNKNOWN};

fn with_gpu(labels: &Labels, uuid: &Option<std::sync::Arc<str>>) -> Labels {
    labels.clone().with("uuid", uuid.as_deref().unwrap_or(UNKNOWN))
}

/// Adds the labels of a kernel or a memory operation. `name_label` is the label for its name.
fn with_record_labels(labels: &Labels, name_label: &str, record: &RecordLabels) -> Labels {
    with_gpu(labels, &record.uuid)
        .with(name_label, &record.name)
        .with("result", if record.failed { "failure" } else { "success" })
        .with("source", if record.is_from_profiler { "profiler" } else { "application" })
}

pub fn add(writer: &mut FamilyWriter, rows: &[(Labels, &WorkloadTotals)], snapshot: &Snapshot) {
    let kernels = rows.iter().flat_map(|(labels, totals)| {
        totals
            .records
            .kernels
            .iter()
            .map(|(record, times)| (with_record_labels(labels, "kernel", record), times))
    });
    writer.histogram(
        "gpu_kernel_execution_seconds",
        "Device-side time of kernels, from records.",
        NANOS_PER_SECOND,
        kernels,
    );
    let memory = || {
        rows.iter().flat_map(|(labels, totals)| {
            totals
                .records
                .memory
                .iter()
                .map(|(record, sums)| (with_record_labels(labels, "operation", record), sums))
        })
    };
    writer.histogram(
        "gpu_memory_operation_seconds",
        "Device-side time of memory operations, from records.",
        NANOS_PER_SECOND,
        memory().map(|(labels, (times, _))| (labels, times)),
    );
    writer.counter(
        "gpu_memory_operation_bytes_total",
        "Bytes in memory operations, from records.",
        memory().filter_map(|(labels, (_, bytes))| Some((labels, (*bytes)? as f64))),
    );
    let windows = || {
        rows.iter().flat_map(|(labels, totals)| {
            totals.records.windows.iter().map(|(uuid, sums)| (with_gpu(labels, uuid), sums))
        })
    };
    writer.counter(
        "gpu_profiler_windows_total",
        "Recording windows that a profiler has reported.",
        windows().map(|(labels, (count, _))| (labels, *count as f64)),
    );
    writer.counter(
        "gpu_profiler_window_seconds_total",
        "Time that a profiler's windows covered. Series with source=profiler cover only this time.",
        windows().map(|(labels, (_, covered_ns))| (labels, *covered_ns as f64 / NANOS_PER_SECOND)),
    );
    add_values(writer, rows, snapshot);
}

/// Adds the metrics whose values records state directly: the built-in ones, and the user's own.
fn add_values(writer: &mut FamilyWriter, rows: &[(Labels, &WorkloadTotals)], snapshot: &Snapshot) {
    let values = |wanted: RecordMetricId, label| {
        rows.iter().flat_map(move |(labels, totals)| {
            let matching =
                totals.records.values.iter().filter(move |((metric, ..), _)| *metric == wanted);
            matching.map(move |((_, name, uuid), value)| {
                (with_gpu(labels, uuid).with(label, name), value.get())
            })
        })
    };
    for (index, metric) in BUILT_IN.iter().enumerate() {
        writer.gauge(metric.name, metric.help, values(RecordMetricId::BuiltIn(index), "kernel"));
    }
    writer.gauge(
        "gpu_memory_operation_bandwidth_bytes_per_second",
        "Bandwidth of memory operations, from records.",
        values(RecordMetricId::OperationBandwidth, "operation"),
    );
    for (index, metric) in snapshot.record_metrics.iter().enumerate() {
        let values = values(RecordMetricId::Custom { index, is_sum: metric.is_sum() }, "kernel");
        if metric.is_sum() {
            writer.counter(&metric.name, &metric.help, values);
        } else {
            writer.gauge(&metric.name, &metric.help, values);
        }
    }
}
