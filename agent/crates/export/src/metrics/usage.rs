//! The counters of what workloads have used of their GPUs, and who they run for.

use warpwatch_model::jobs::{JobOwner, WorkloadUsage};
use warpwatch_model::snapshot::Snapshot;

use super::workloads::with_workload;
use super::writer::{FamilyWriter, Labels, UNKNOWN};

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let samples = |pick: fn(&WorkloadUsage) -> Option<f64>| {
        snapshot.usage.iter().filter_map(move |usage| {
            let value = pick(usage)?;
            let labels =
                with_workload(Labels::default(), &usage.workload).counted_since(usage.created_at);
            Some((labels.with("uuid", usage.uuid.as_deref().unwrap_or(UNKNOWN)), value))
        })
    };
    writer.counter(
        "gpu_workload_held_seconds_total",
        "Time in which the GPU was assigned to the workload or ran its processes. Jobs on one GPU divide it.",
        samples(|usage| Some(usage.held_seconds)),
    );
    writer.counter(
        "gpu_workload_busy_seconds_total",
        "The part of the held time in which the GPU ran the workload's kernels, by NVML's utilization.",
        samples(|usage| usage.busy_seconds),
    );
    writer.counter(
        "gpu_workload_energy_joules_total",
        "Energy that the GPU used while the workload held it. Jobs on one GPU divide it by their use.",
        samples(|usage| usage.energy_joules),
    );
    writer.gauge(
        "gpu_workload_usage_start_timestamp_seconds",
        "When the counters of held time, busy time and energy began to count from 0.",
        samples(|usage| Some(usage.created_at.as_secs_f64())),
    );

    let known = snapshot.owners.iter().filter(|(workload, owner)| {
        *owner != JobOwner::default() || snapshot.pod_labels.contains_key(workload)
    });
    let owners = known.map(|(workload, owner)| {
        let labels = with_workload(Labels::default(), workload)
            .with_optional("user", owner.user.as_ref())
            .with_optional("account", owner.account.as_ref())
            .with_optional("partition", owner.partition.as_ref());
        let of_pod = snapshot.pod_labels.get(workload).into_iter().flat_map(|chosen| chosen.iter());
        (of_pod.fold(labels, |labels, (name, value)| labels.with(name, value)), 1.0)
    });
    writer.gauge(
        "gpu_workload_info",
        "Always 1; the labels say who the workload runs for.",
        owners,
    );
}
