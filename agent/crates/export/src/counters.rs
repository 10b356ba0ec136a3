//! The counters that processes and workloads share.

use warpwatch_model::cuda::{MemoryKind, direction_name};
use warpwatch_model::ledger::{CallCounters, CopyCounters, Counters};

use crate::family::{Labels, NANOSECONDS, Page};

/// `sees_returns` says whether waits and allocations have return probes.
pub fn add(page: &mut Page, prefix: &str, rows: &[(Labels, &Counters)], sees_returns: bool) {
    let rows: Vec<_> = rows.iter().filter(|(_, counters)| counters.has_driver_calls).collect();
    let named = |name| format!("{prefix}_{name}");

    let mut plain = |name, help, read: &dyn Fn(&Counters) -> Option<f64>| {
        page.counter(
            &named(name),
            help,
            rows.iter().filter_map(|(labels, counters)| Some((labels.clone(), read(counters)?))),
        );
    };
    let always = |count: u64| Some(count as f64);
    let once_seen = |count: u64| (count > 0).then_some(count as f64);
    plain("kernel_launches_total", "Kernel launch calls, failed ones included.", &|all| {
        always(all.launches)
    });
    plain("graph_launches_total", "Graph replays; each runs many kernels.", &|all| {
        always(all.graph_launches)
    });
    plain("captured_launches_total", "Launches recorded into a graph, and not run.", &|all| {
        always(all.captured_launches)
    });
    plain("graph_instantiations_total", "Calls that make a graph executable.", &|all| {
        once_seen(all.instantiations)
    });
    plain("memset_total", "Memset calls.", &|all| once_seen(all.memsets));
    plain("frees_total", "Calls that free or release memory.", &|all| once_seen(all.frees));
    plain("sync_seconds_total", "Host-side time in finished waits for the GPU.", &|all| {
        sees_returns.then_some(all.waits.duration_ns as f64 / NANOSECONDS)
    });

    plain("calls_total", "Probed library calls of every kind.", &|all| always(all.hits.calls));
    plain("results_seen_total", "Probed calls whose result was seen.", &|all| {
        always(all.hits.results_seen)
    });
    plain(
        "probe_overhead_seconds_total",
        "Estimated time that the probes took from the calling threads.",
        &|all| (all.hits.overhead_ns > 0).then_some(all.hits.overhead_ns as f64 / NANOSECONDS),
    );

    let mut by_direction = |name, help, read: fn(&CopyCounters) -> Option<f64>| {
        let samples = rows.iter().flat_map(|(labels, counters)| {
            let seen = (0..).zip(&counters.copies).filter(|(_, copies)| copies.calls > 0);
            seen.filter_map(|(code, copies)| {
                Some((labels.clone().with("direction", direction_name(code)), read(copies)?))
            })
        });
        page.counter(&named(name), help, samples);
    };
    by_direction("memcpy_total", "Copy calls, failed ones included.", |copies| {
        Some(copies.calls as f64)
    });
    by_direction("memcpy_bytes_total", "Bytes in copies not known to have failed.", |copies| {
        Some(copies.bytes as f64)
    });
    by_direction(
        "sync_memcpy_bytes_total",
        "Bytes in synchronous copies that were timed.",
        |copies| (copies.timed_ns > 0).then_some(copies.timed_bytes as f64),
    );
    by_direction("sync_memcpy_seconds_total", "Host-side time in those copies.", |copies| {
        (copies.timed_ns > 0).then_some(copies.timed_ns as f64 / NANOSECONDS)
    });

    let mut by_kind = |name, help, read: &dyn Fn(&CallCounters) -> Option<u64>| {
        let samples = rows.iter().flat_map(|(labels, counters)| {
            let seen = MemoryKind::ALL
                .iter()
                .zip(&counters.allocations)
                .filter(|(_, tally)| tally.calls > 0);
            seen.filter_map(|(kind, tally)| {
                Some((labels.clone().with("kind", kind.name()), read(tally)? as f64))
            })
        });
        page.counter(&named(name), help, samples);
    };
    by_kind("allocations_total", "Allocation calls, failed ones included.", &|tally| {
        Some(tally.calls)
    });
    by_kind("allocation_failures_total", "Allocation calls that failed.", &|tally| {
        sees_returns.then_some(tally.failures)
    });

    let samples = rows.iter().flat_map(|(labels, counters)| errors(labels, counters));
    page.counter(&named("api_errors_total"), "Driver calls seen to return an error.", samples);
}

fn errors(labels: &Labels, counters: &Counters) -> impl Iterator<Item = (Labels, f64)> {
    let mut sorted: Vec<_> = counters.errors.iter().collect();
    sorted.sort_by_key(|errors| (&errors.api, errors.code));
    sorted.into_iter().map(|errors| {
        let error = errors.error_name();
        (labels.clone().with("api", &errors.api).with("error", error), errors.count as f64)
    })
}

pub fn add_ioctls(page: &mut Page, prefix: &str, rows: &[(Labels, &CallCounters)]) {
    let mut counter = |name, help, read: fn(&CallCounters) -> f64| {
        let seen = rows.iter().filter(|(_, tally)| tally.calls > 0);
        page.counter(
            &format!("{prefix}_{name}"),
            help,
            seen.map(|(labels, tally)| (labels.clone(), read(tally))),
        );
    };
    counter("ioctls_total", "Ioctls on the NVIDIA driver's nodes.", |tally| tally.calls as f64);
    counter("ioctl_errors_total", "Ioctls that failed, by return value or status.", |tally| {
        tally.failures as f64
    });
    counter("ioctl_seconds_total", "Time spent in ioctls.", |tally| {
        tally.duration_ns as f64 / NANOSECONDS
    });
}
