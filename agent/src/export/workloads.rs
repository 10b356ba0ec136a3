//! The metrics with a workload's labels: its totals, kernels, compilations and custom metrics.

use super::counters;
use super::family::{Labels, NANOSECONDS, Page};
use super::metrics::{UNKNOWN, direction_name};
use crate::config::{CustomKind, CustomMetric};
use crate::engine::{Activity, Histogram, KernelCounts, Snapshot, Totals};
use crate::host::Workload;

type Rows<'a> = [(Labels, &'a Totals)];

pub fn with_labels(labels: Labels, workload: &Workload) -> Labels {
    labels
        .with_known("container", workload.container.as_ref())
        .with_known("slurm_job", workload.slurm_job.as_ref())
        .with_known("unit", workload.unit.as_ref())
}

pub fn add(page: &mut Page, snapshot: &Snapshot) {
    let rows: Vec<_> = snapshot
        .workloads
        .iter()
        .map(|totals| (with_labels(Labels::default(), &totals.labels), totals))
        .collect();
    let (mut by_gpu, mut kernels, mut ioctls) = (Vec::new(), Vec::new(), Vec::new());
    for (labels, totals) in &rows {
        for on_gpu in &totals.by_gpu {
            let labels = labels.clone().with("uuid", on_gpu.uuid.as_deref().unwrap_or(UNKNOWN));
            let launched = totals
                .kernel_names
                .iter()
                .zip(&on_gpu.kernels)
                .filter(|(_, counts)| counts.launches > 0);
            kernels.extend(
                launched.map(|(name, counts)| (labels.clone().with("kernel", name), counts)),
            );
            by_gpu.push((labels, &on_gpu.all));
        }
        ioctls.extend(
            totals
                .ioctls
                .iter()
                .map(|(command, tally)| (labels.clone().with("command", command), tally)),
        );
    }
    counters::add(page, "gpu_workload", &by_gpu, snapshot.agent.sees_returns());
    counters::add_ioctls(page, "gpu_workload", &ioctls);

    let mut by_kernel = |name, help, read: fn(&KernelCounts) -> f64| {
        page.counter(
            name,
            help,
            kernels.iter().map(|(labels, counts)| (labels.clone(), read(counts))),
        );
    };
    by_kernel("gpu_kernel_launches_total", "Launch calls by the kernel's short name.", |counts| {
        counts.launches as f64
    });
    by_kernel(
        "gpu_kernel_threads_total",
        "Threads in launches not known to have failed.",
        |counts| counts.threads as f64,
    );

    add_histograms(page, &rows);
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
        |name, help, unit, label, values: &[&str], pick: fn(&Totals) -> &[Histogram]| {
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
        &Activity::TIMED,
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
        "Host-side time in NVRTC, nvJitLink and the driver's JIT link.",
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
