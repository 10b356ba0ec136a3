//! The counters of CUDA calls and ioctls. Each exists for processes and for workloads, under the
//! prefix `gpu_process` or `gpu_workload`.

use warpwatch_model::cuda::{MemoryKind, direction_name};
use warpwatch_model::ledger::{CallCounters, CopyCounters, Counters};

use super::writer::{FamilyWriter, Labels, NANOS_PER_SECOND};

/// `sees_returns` says whether waits and allocations have return probes.
pub fn add(
    writer: &mut FamilyWriter,
    prefix: &str,
    rows: &[(Labels, &Counters)],
    sees_returns: bool,
) {
    let rows: Vec<_> = rows.iter().filter(|(_, counters)| counters.has_driver_calls).collect();
    let prefixed = |name| format!("{prefix}_{name}");

    let mut counter = |name, help, read: &dyn Fn(&Counters) -> Option<f64>| {
        writer.counter(
            &prefixed(name),
            help,
            rows.iter().filter_map(|(labels, counters)| Some((labels.clone(), read(counters)?))),
        );
    };
    let always = |count: u64| Some(count as f64);
    let if_nonzero = |count: u64| (count > 0).then_some(count as f64);
    counter("kernel_launches_total", "Kernel launch calls, failed ones included.", &|counters| {
        always(counters.launches)
    });
    counter(
        "graph_launches_total",
        "CUDA graph launches. The kernels and copies inside a graph are not counted.",
        &|counters| always(counters.graph_launches),
    );
    counter(
        "captured_launches_total",
        "Launches recorded into a graph, and not run.",
        &|counters| always(counters.captured_launches),
    );
    counter("graph_instantiations_total", "Calls that make a graph executable.", &|counters| {
        if_nonzero(counters.instantiations)
    });
    counter("memset_total", "Memset calls.", &|counters| if_nonzero(counters.memsets));
    counter("frees_total", "Calls that free or release memory.", &|counters| {
        if_nonzero(counters.frees)
    });
    counter(
        "sync_seconds_total",
        "Host-side time in finished synchronize calls and async copies to the host.",
        &|counters| sees_returns.then_some(counters.waits.duration_ns as f64 / NANOS_PER_SECOND),
    );

    counter("calls_total", "Probed library calls of every kind.", &|counters| {
        always(counters.hits.calls)
    });
    counter("results_seen_total", "Probed calls whose result was seen.", &|counters| {
        always(counters.hits.results_seen)
    });
    counter(
        "probe_overhead_seconds_total",
        "Estimated time that the probes took from the calling threads.",
        &|counters| {
            (counters.hits.overhead_ns > 0)
                .then_some(counters.hits.overhead_ns as f64 / NANOS_PER_SECOND)
        },
    );

    let mut by_direction = |name, help, read: fn(&CopyCounters) -> Option<f64>| {
        let samples = rows.iter().flat_map(|(labels, counters)| {
            let seen = (0..).zip(&counters.copies).filter(|(_, copies)| copies.calls > 0);
            seen.filter_map(|(code, copies)| {
                Some((labels.clone().with("direction", direction_name(code)), read(copies)?))
            })
        });
        writer.counter(&prefixed(name), help, samples);
    };
    by_direction("memcpy_total", "Copy calls, failed ones included.", |copies| {
        Some(copies.calls as f64)
    });
    by_direction(
        "memcpy_bytes_total",
        "Bytes copied, without the copies that were seen to fail.",
        |copies| Some(copies.bytes as f64),
    );
    by_direction(
        "sync_memcpy_bytes_total",
        "Bytes in synchronous copies that were timed.",
        |copies| (copies.timed_ns > 0).then_some(copies.timed_bytes as f64),
    );
    by_direction(
        "sync_memcpy_seconds_total",
        "Host-side time in synchronous copies that were timed.",
        |copies| (copies.timed_ns > 0).then_some(copies.timed_ns as f64 / NANOS_PER_SECOND),
    );

    let mut by_kind = |name, help, read: &dyn Fn(&CallCounters) -> Option<u64>| {
        let samples = rows.iter().flat_map(|(labels, counters)| {
            let seen = MemoryKind::ALL
                .iter()
                .zip(&counters.allocations)
                .filter(|(_, allocations)| allocations.calls > 0);
            seen.filter_map(|(kind, allocations)| {
                Some((labels.clone().with("kind", kind.name()), read(allocations)? as f64))
            })
        });
        writer.counter(&prefixed(name), help, samples);
    };
    by_kind("allocations_total", "Allocation calls, failed ones included.", &|counters| {
        Some(counters.calls)
    });
    by_kind("allocation_failures_total", "Allocation calls that failed.", &|counters| {
        sees_returns.then_some(counters.failures)
    });

    let samples = rows.iter().flat_map(|(labels, counters)| error_samples(labels, counters));
    let help = "Driver calls seen to fail. Errors of very frequent calls are only sampled.";
    writer.counter(&prefixed("api_errors_total"), help, samples);
}

fn error_samples(labels: &Labels, counters: &Counters) -> impl Iterator<Item = (Labels, f64)> {
    let mut sorted: Vec<_> = counters.errors.iter().collect();
    sorted.sort_by_key(|errors| (&errors.api, errors.code));
    sorted.into_iter().map(|errors| {
        let error = errors.error_name();
        (labels.clone().with("api", &errors.api).with("error", error), errors.count as f64)
    })
}

pub fn add_ioctls(writer: &mut FamilyWriter, prefix: &str, rows: &[(Labels, &CallCounters)]) {
    let mut counter = |name, help, read: fn(&CallCounters) -> f64| {
        let seen = rows.iter().filter(|(_, counters)| counters.calls > 0);
        writer.counter(
            &format!("{prefix}_{name}"),
            help,
            seen.map(|(labels, counters)| (labels.clone(), read(counters))),
        );
    };
    counter(
        "ioctls_total",
        "Ioctls on the NVIDIA driver's control, GPU and UVM device files.",
        |counters| counters.calls as f64,
    );
    counter(
        "ioctl_errors_total",
        "Ioctls that returned an error or a status other than 0.",
        |counters| counters.failures as f64,
    );
    counter("ioctl_seconds_total", "Time spent in ioctls.", |counters| {
        counters.duration_ns as f64 / NANOS_PER_SECOND
    });
}
