//! Sums up the processes of each job in one row.

use std::collections::BTreeSet;

use warpwatch_model::overview::{FindingRow, LiveJobRow, ProcessRow};
use warpwatch_model::text::natural_order;
use warpwatch_model::workload::Workload;

pub struct LiveJob {
    pub key: String,
    pub name: String,
    /// The labels of its first process.
    pub workload: Workload,
    /// The indexes of its processes' rows, in the order of their ranks.
    pub processes: Vec<usize>,
    /// The index of the worst finding about it.
    pub worst_finding: Option<usize>,
    /// The index of the worst finding about one of its devices that is not about the job.
    pub device_finding: Option<usize>,
}

/// Names a job by its workload, or else by one of its processes.
pub fn job_name(workload: &Workload, comm: Option<&str>, pid: Option<u32>) -> Option<String> {
    workload.title().or_else(|| Some(format!("{} {}", comm?, pid?)))
}

/// The job with the worst finding comes first.
pub fn job_rows(
    mut jobs: Vec<LiveJob>,
    processes: &[ProcessRow],
    findings: &[FindingRow],
) -> Vec<LiveJobRow> {
    jobs.sort_by_key(|job| {
        [job.worst_finding, job.device_finding].map(|index| index.unwrap_or(usize::MAX))
    });
    jobs.into_iter().map(|job| job_row(job, processes, findings)).collect()
}

fn job_row(job: LiveJob, processes: &[ProcessRow], findings: &[FindingRow]) -> LiveJobRow {
    let members = || job.processes.iter().map(|index| &processes[*index]);
    let largest = |pick: fn(&ProcessRow) -> _| members().filter_map(pick).reduce(f64::max);
    let state = members().map(|row| row.state).min().unwrap_or_default();
    let in_that_state = members().filter(|row| row.state == state);
    let errors: u64 = members().filter_map(|row| row.error_count).sum();
    let knows_all_errors = members().all(|row| row.error_count.is_some());
    LiveJobRow {
        user: members().find_map(|row| row.user.clone()),
        devices: devices_of(members()),
        pids: members().map(|row| row.pid).collect(),
        state,
        state_seconds: in_that_state.filter_map(|row| row.state_seconds).reduce(f64::max),
        worst_finding: job.worst_finding.map(|index| findings[index].mark()),
        device_finding: job.device_finding.map(|index| findings[index].mark()),
        held_up_by_pid: members().find(|row| row.holds_up.is_some()).map(|row| row.pid),
        step_seconds: largest(|row| row.step_seconds),
        data_wait_ratio: largest(|row| row.data_wait_ratio),
        memory_bytes: members()
            .try_fold(0, |sum, row| Some(row.memory_bytes()?.saturating_add(sum))),
        memory_growth_bytes_per_second: members()
            .map(|row| row.memory_growth_bytes_per_second)
            .sum(),
        error_count: (errors > 0 || knows_all_errors).then_some(errors),
        key: job.key,
        name: job.name,
    }
}

/// The names of the devices that any of the processes uses, each once and in their order.
pub fn devices_of<'a>(processes: impl Iterator<Item = &'a ProcessRow>) -> Vec<String> {
    let names: BTreeSet<_> = processes.flat_map(|row| &row.devices).collect();
    let mut names: Vec<_> = names.into_iter().cloned().collect();
    names.sort_by(|a, b| natural_order(a, b));
    names
}
