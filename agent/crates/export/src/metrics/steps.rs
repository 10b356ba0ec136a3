//! The metrics of training steps, which come from PyTorch's ranges.

use warpwatch_model::ledger::{Counters, WorkloadTotals};
use warpwatch_model::steps::StepCounters;
use warpwatch_model::units::seconds;

use super::writer::{FamilyWriter, Labels, NANOS_PER_SECOND};

pub fn add_processes(writer: &mut FamilyWriter, rows: &[(Labels, &Counters)]) {
    let mut counter = |name, help, read: fn(&StepCounters) -> Option<f64>| {
        let values =
            rows.iter().filter_map(|(labels, counters)| Some((labels, read(&counters.steps)?)));
        writer.counter(name, help, values.map(|(labels, value)| (labels.clone(), value)));
    };
    counter(
        "gpu_process_steps_total",
        "Training steps that PyTorch marked. Several optimizers in one step count once.",
        |counters| (counters.steps > 0 && !counters.is_withdrawn).then_some(counters.steps as f64),
    );
    counter(
        "gpu_process_data_wait_seconds_total",
        "Host-side time in finished fetches from a PyTorch DataLoader.",
        |counters| counters.data_wait_ns.filter(|_| !counters.is_withdrawn).map(seconds),
    );
    counter(
        "gpu_process_steps_unseen_seconds_total",
        "Time in which the process's steps and fetches were not seen, as under --range-budget.",
        |counters| (counters.unseen_ns > 0).then(|| seconds(counters.unseen_ns)),
    );
}

pub fn add_workloads(writer: &mut FamilyWriter, rows: &[(Labels, &WorkloadTotals)]) {
    writer.histogram(
        "gpu_workload_step_duration_seconds",
        "Host-side time from the end of one training step to the end of the next, in each process.",
        NANOS_PER_SECOND,
        rows.iter().map(|(labels, totals)| (labels.clone(), &totals.step_durations)),
    );
}
