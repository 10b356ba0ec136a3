//! The metrics with a workload's labels: its totals, kernels, compilations and custom metrics.

use std::collections::BTreeMap;

use warpwatch_model::cuda::direction_name;
use warpwatch_model::custom_metric::{CustomKind, CustomMetric};
use warpwatch_model::histogram::Histogram;
use warpwatch_model::ledger::{TIMED_OPERATIONS, WorkloadTotals};
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::workload::Workload;

use super::writer::{FamilyWriter, Labels, NANOS_PER_SECOND, UNKNOWN};
use super::{counters, records, steps};

/// Each workload's totals, with the labels that identify the workload.
type Rows<'a> = [(Labels, &'a WorkloadTotals)];

pub fn with_workload(labels: Labels, workload: &Workload) -> Labels {
    workload.labels().fold(labels, |labels, (name, value)| labels.with(name, value))
}

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let rows: Vec<_> = snapshot
        .ledger
        .workloads
        .iter()
        .map(|totals| {
            let labels = with_workload(Labels::default(), &totals.labels);
            (labels.counted_since(totals.created_at), totals)
        })
        .collect();
    let (mut by_gpu, mut ioctls) = (Vec::new(), Vec::new());
    let (mut launches, mut threads) = (Vec::new(), Vec::new());
    for (labels, totals) in &rows {
        let mut threads_by_kernel = BTreeMap::new();
        for on_gpu in &totals.by_gpu {
            let labels = labels.clone().with("uuid", on_gpu.uuid.as_deref().unwrap_or(UNKNOWN));
            for kernel in on_gpu.kernels.iter().flatten() {
                let named = labels.clone().with("kernel", &kernel.name);
                launches.push((named.counted_since(kernel.created_at), kernel.launches as f64));
                let (sum, start) =
                    threads_by_kernel.entry(&kernel.name).or_insert((0, kernel.created_at));
                *sum += kernel.threads;
                *start = kernel.created_at.min(*start);
            }
            by_gpu.push((labels.counted_since(on_gpu.created_at), &on_gpu.all));
        }
        threads.extend(threads_by_kernel.into_iter().map(|(name, (sum, start))| {
            (labels.clone().with("kernel", name).counted_since(start), sum as f64)
        }));
        ioctls.extend(
            totals
                .ioctls
                .iter()
                .map(|(command, counters)| (labels.clone().with("command", command), counters)),
        );
    }
    counters::add(writer, "gpu_workload", &by_gpu, snapshot.agent.sees_returns());
    counters::add_ioctls(writer, "gpu_workload", &ioctls);

    writer.counter(
        "gpu_kernel_launches_total",
        "Launch calls by the kernel's short name.",
        launches,
    );
    writer.counter(
        "gpu_kernel_threads_total",
        "GPU threads launched (grid times block), without the launches that were seen to fail.",
        threads,
    );

    add_histograms(writer, &rows);
    steps::add_workloads(writer, &rows);
    records::add(writer, &rows, snapshot);
    for (index, metric) in snapshot.custom_metrics.iter().enumerate() {
        add_custom(
            writer,
            metric,
            rows.iter().map(|(labels, totals)| (labels.clone(), &totals.custom[index])),
        );
    }
}

fn add_histograms(writer: &mut FamilyWriter, rows: &Rows) {
    // This writes a family in which each workload has a histogram for each value of one label.
    // `pick` returns those histograms in the order of `values`.
    let mut by_label =
        |name, help, divisor, label, values: &[&str], pick: fn(&WorkloadTotals) -> &[Histogram]| {
            let samples = rows.iter().flat_map(|(labels, totals)| {
                values
                    .iter()
                    .zip(pick(totals))
                    .map(|(value, histogram)| (labels.clone().with(label, value), histogram))
            });
            writer.histogram(name, help, divisor, samples);
        };
    by_label(
        "gpu_workload_call_duration_seconds",
        "Host-side time inside driver calls; not GPU time.",
        NANOS_PER_SECOND,
        "operation",
        &TIMED_OPERATIONS,
        |totals| &totals.durations,
    );
    let directions: [_; agent_common::event::direction::COUNT] =
        std::array::from_fn(|code| direction_name(code as u8));
    by_label(
        "gpu_workload_memcpy_size_bytes",
        "Sizes of copies, without the copies that were seen to fail.",
        1.0,
        "direction",
        &directions,
        |totals| &totals.copy_sizes,
    );
    by_label(
        "gpu_module_load_duration_seconds",
        "Host-side time in module and library loads.",
        NANOS_PER_SECOND,
        "result",
        &["success", "failure"],
        |totals| &totals.loads,
    );

    let compilations = rows.iter().flat_map(|(labels, totals)| {
        totals.compilations.iter().map(|(compilation, histogram)| {
            let labels = labels
                .clone()
                .with("result", if compilation.failed { "failure" } else { "success" });
            (
                labels
                    .with_optional("kernel", compilation.program.as_ref())
                    .with_optional("uuid", compilation.uuid.as_ref()),
                histogram,
            )
        })
    });
    writer.histogram(
        "gpu_compilation_duration_seconds",
        "Host-side time in NVRTC, nvJitLink, the driver's JIT link, and compilations from records.",
        NANOS_PER_SECOND,
        compilations,
    );
}

fn add_custom<'a>(
    writer: &mut FamilyWriter,
    metric: &CustomMetric,
    rows: impl Iterator<Item = (Labels, &'a Histogram)>,
) {
    let (name, help) = (&metric.name, &metric.help);
    let rows = rows.filter(|(_, values)| values.count() > 0);
    match metric.kind {
        CustomKind::Calls => {
            writer.counter(name, help, rows.map(|(labels, values)| (labels, values.count() as f64)))
        }
        CustomKind::Sum => {
            writer.counter(name, help, rows.map(|(labels, values)| (labels, values.sum as f64)))
        }
        CustomKind::Duration => writer.histogram(name, help, NANOS_PER_SECOND, rows),
        CustomKind::Histogram => writer.histogram(name, help, 1.0, rows),
    }
}
