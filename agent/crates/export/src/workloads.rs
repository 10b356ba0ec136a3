//! The metrics with a workload's labels: its totals, kernels, compilations and custom metrics.

use std::collections::BTreeMap;

use warpwatch_model::cuda::direction_name;
use warpwatch_model::custom_metric::{CustomKind, CustomMetric};
use warpwatch_model::histogram::Histogram;
use warpwatch_model::ledger::{TIMED_OPERATIONS, WorkloadTotals};
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::workload::Workload;

use crate::family::{Labels, NANOSECONDS, Page, UNKNOWN};
use crate::{counters, records};

type Rows<'a> = [(Labels, &'a WorkloadTotals)];

pub fn with_labels(labels: Labels, workload: &Workload) -> Labels {
    workload.labels().fold(labels, |labels, (name, value)| labels.with(name, value))
}

pub fn add(page: &mut Page, snapshot: &Snapshot) {
    let rows: Vec<_> = snapshot
        .ledger
        .workloads
        .iter()
        .map(|totals| (with_labels(Labels::default(), &totals.labels), totals))
        .collect();
    let (mut by_gpu, mut ioctls) = (Vec::new(), Vec::new());
    let (mut launches, mut threads) = (Vec::new(), Vec::new());
    for (labels, totals) in &rows {
        let mut by_kernel = BTreeMap::<_, u128>::new();
        for on_gpu in &totals.by_gpu {
            let labels = labels.clone().with("uuid", on_gpu.uuid.as_deref().unwrap_or(UNKNOWN));
            for kernel in on_gpu.kernels.iter().flatten() {
                launches
                    .push((labels.clone().with("kernel", &kernel.name), kernel.launches as f64));
                *by_kernel.entry(&kernel.name).or_default() += kernel.threads;
            }
            by_gpu.push((labels, &on_gpu.all));
        }
        threads.extend(
            by_kernel
                .into_iter()
                .map(|(name, sum)| (labels.clone().with("kernel", name), sum as f64)),
        );
        ioctls.extend(
            totals
                .ioctls
                .iter()
                .map(|(command, tally)| (labels.clone().with("command", command), tally)),
        );
    }
    counters::add(page, "gpu_workload", &by_gpu, snapshot.agent.sees_returns());
    counters::add_ioctls(page, "gpu_workload", &ioctls);

    page.counter("gpu_kernel_launches_total", "Launch calls by the kernel's short name.", launches);
    page.counter(
        "gpu_kernel_threads_total",
        "Threads in launches not known to have failed.",
        threads,
    );

    add_histograms(page, &rows);
    records::add(page, &rows, snapshot);
    for (index, metric) in snapshot.custom_metrics.iter().enumerate() {
        add_custom(
            page,
            metric,
            rows.iter().map(|(labels, totals)| (labels.clone(), &totals.custom[index])),
        );
    }
}

fn add_histograms(page: &mut Page, rows: &Rows) {
    let mut split =
        |name, help, unit, label, values: &[&str], pick: fn(&WorkloadTotals) -> &[Histogram]| {
            let samples = rows.iter().flat_map(|(labels, totals)| {
                values
                    .iter()
                    .zip(pick(totals))
                    .map(|(value, histogram)| (labels.clone().with(label, value), histogram))
            });
            page.histogram(name, help, unit, samples);
        };
    split(
        "gpu_workload_call_duration_seconds",
        "Host-side time inside driver calls; not GPU time.",
        NANOSECONDS,
        "operation",
        &TIMED_OPERATIONS,
        |totals| &totals.durations,
    );
    let directions: [_; agent_common::event::direction::COUNT] =
        std::array::from_fn(|code| direction_name(code as u8));
    split(
        "gpu_workload_memcpy_size_bytes",
        "Sizes of copies not known to have failed.",
        1.0,
        "direction",
        &directions,
        |totals| &totals.copy_sizes,
    );
    let results = ["success", "failure"];
    split(
        "gpu_module_load_duration_seconds",
        "Host-side time in module and library loads.",
        NANOSECONDS,
        "result",
        &results,
        |totals| &totals.loads,
    );

    let compilations = rows.iter().flat_map(|(labels, totals)| {
        totals.compilations.iter().map(|(compilation, histogram)| {
            let labels = labels.clone().with("result", results[usize::from(compilation.failed)]);
            (
                labels
                    .with_known("kernel", compilation.program.as_ref())
                    .with_known("uuid", compilation.uuid.as_ref()),
                histogram,
            )
        })
    });
    page.histogram(
        "gpu_compilation_duration_seconds",
        "Host-side time in NVRTC, nvJitLink, the driver's JIT link, and compilations from records.",
        NANOSECONDS,
        compilations,
    );
}

fn add_custom<'a>(
    page: &mut Page,
    metric: &CustomMetric,
    rows: impl Iterator<Item = (Labels, &'a Histogram)>,
) {
    let (name, help) = (&metric.name, &metric.help);
    let rows = rows.filter(|(_, values)| values.count() > 0);
    match metric.kind {
        CustomKind::Calls => {
            page.counter(name, help, rows.map(|(labels, values)| (labels, values.count() as f64)))
        }
        CustomKind::Sum => {
            page.counter(name, help, rows.map(|(labels, values)| (labels, values.sum as f64)))
        }
        CustomKind::Duration => page.histogram(name, help, NANOSECONDS, rows),
        CustomKind::Histogram => page.histogram(name, help, 1.0, rows),
    }
}
