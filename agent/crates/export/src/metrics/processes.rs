//! The `gpu_process_` and `npu_process_` metrics.

use warpwatch_model::cuda::MemoryKind;
use warpwatch_model::ledger::ProcessLabels;
use warpwatch_model::snapshot::{AllocatedBytes, ProcessGauges, Snapshot};
use warpwatch_model::units;

use super::writer::{FamilyWriter, Labels, UNKNOWN};
use super::{counters, steps, workloads};

pub fn labels(process: &ProcessLabels) -> Labels {
    let pid = process.pid.map_or_else(|| "other".to_owned(), |pid| pid.to_string());
    workloads::with_workload(
        Labels::default().with("pid", pid).with("comm", &process.comm),
        &process.workload,
    )
    .with("uuid", process.uuid.as_deref().unwrap_or(UNKNOWN))
    .with_optional("generation", Some(process.generation).filter(|number| *number > 0))
}

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    add_memory(writer, "gpu_process_memory_used_bytes", &snapshot.gauges);
    add_memory(writer, "npu_process_memory_used_bytes", &snapshot.npu_gauges);
    let rows: Vec<_> =
        snapshot.gauges.iter().map(|(process, gauges)| (labels(process), gauges)).collect();
    add_gauges(writer, &rows);
    let rows: Vec<_> = snapshot
        .ledger
        .processes
        .iter()
        .map(|series| (labels(&series.labels).counted_since(series.created_at), &series.counters))
        .collect();
    counters::add(writer, "gpu_process", &rows, snapshot.agent.sees_returns());
    let sampled = rows.iter().filter(|(_, counters)| counters.sampled_ns > 0);
    writer.counter(
        "gpu_process_sampled_seconds_total",
        "Time in which the process's frequent calls were estimated, to keep within --overhead-budget.",
        sampled.map(|(labels, counters)| (labels.clone(), units::seconds(counters.sampled_ns))),
    );
    steps::add_processes(writer, &rows);
    let ioctls: Vec<_> =
        rows.into_iter().map(|(labels, counters)| (labels, &counters.ioctls)).collect();
    counters::add_ioctls(writer, "gpu_process", &ioctls);
}

fn add_memory(writer: &mut FamilyWriter, name: &str, rows: &[(ProcessLabels, ProcessGauges)]) {
    let samples = rows.iter().flat_map(|(process, gauges)| {
        gauges.memory_used_bytes.iter().map(|((mig_uuid, gpu_instance), bytes)| {
            let labels = labels(process).with_optional("mig_uuid", mig_uuid.as_ref());
            (labels.with_optional("gpu_instance", *gpu_instance), *bytes as f64)
        })
    });
    writer.gauge(name, "Device memory that the driver charges to the process.", samples);
}

fn add_gauges(writer: &mut FamilyWriter, rows: &[(Labels, &ProcessGauges)]) {
    let mut gauge = |name, help, read: fn(&ProcessGauges) -> Option<f64>| {
        writer.gauge(
            name,
            help,
            rows.iter().filter_map(|(labels, gauges)| Some((labels.clone(), read(gauges)?))),
        );
    };
    gauge(
        "gpu_process_mps_client",
        "Always 1; the process works through an MPS server.",
        |gauges| gauges.is_mps_client.then_some(1.0),
    );
    gauge(
        "gpu_process_excluded",
        "Always 1; --include or --exclude leaves the process out, so it has no counts of calls.",
        |gauges| gauges.is_excluded.then_some(1.0),
    );
    gauge(
        "gpu_process_utilization_ratio",
        "Share of time in which the process's kernels ran, from NVML.",
        |gauges| gauges.utilization,
    );
    gauge(
        "gpu_process_blocked_seconds",
        "Age of the oldest driver call that has not returned, or 0 if there is none.",
        |gauges| gauges.blocked.map(|age| age.as_secs_f64()),
    );
    gauge(
        "gpu_process_last_submit_timestamp_seconds",
        "When the last launch, graph launch or copy was made.",
        |gauges| gauges.last_submission.map(|time| time.as_secs_f64()),
    );
    gauge(
        "gpu_process_observed_since_timestamp_seconds",
        "Since when the probes have seen the process's calls without a gap.",
        |gauges| gauges.observed_since.map(|time| time.as_secs_f64()),
    );
    gauge(
        "gpu_process_allocations_partial",
        "Whether the process may have allocations that were not seen.",
        |gauges| gauges.allocations_are_partial.map(f64::from),
    );

    let mut by_kind = |name, help, read: fn(AllocatedBytes) -> u64| {
        let samples = rows.iter().flat_map(|(labels, gauges)| {
            let kinds = MemoryKind::ALL.into_iter().zip(gauges.allocated);
            kinds.filter_map(|(kind, allocated)| {
                Some((labels.clone().with("kind", kind.name()), read(allocated?) as f64))
            })
        });
        writer.gauge(name, help, samples);
    };
    by_kind("gpu_process_allocated_bytes", "Bytes in live allocations.", |allocated| {
        allocated.live_bytes
    });
    by_kind(
        "gpu_process_allocated_peak_bytes",
        "The most bytes that were allocated at one time.",
        |allocated| allocated.peak_bytes,
    );
}
