//! Completes the overview of an older agent, which has no jobs and does not mark its rows.

use warpwatch_model::overview::{FindingRow, LiveJobRow, Overview, ProcessRow};

/// Each process becomes a job of its own, since only the agent can tell which belong together.
pub fn complete(mut overview: Overview) -> Overview {
    for row in overview.findings.iter_mut().filter(|row| row.key.is_empty()) {
        row.key = format!("{} {:?}", row.finding.kind.name(), row.finding.subject);
        row.job_name = row.finding.subject.workload.title();
        if !row.finding.is_about_exits() {
            row.live_pids.clone_from(&row.finding.pids);
        }
    }
    if overview.jobs.is_empty() {
        let findings = &overview.findings;
        overview.jobs =
            overview.processes.iter_mut().map(|process| job_of(process, findings)).collect();
    }
    overview
}

fn job_of(process: &mut ProcessRow, findings: &[FindingRow]) -> LiveJobRow {
    let finding = findings.iter().find(|row| row.live_pids.contains(&process.pid));
    let errors = process.errors.iter().map(|error| error.count).sum();
    process.worst_finding = finding.map(FindingRow::mark);
    process.error_count = (errors > 0 || process.launches.is_some()).then_some(errors);
    LiveJobRow {
        key: process.pid.to_string(),
        name: format!("{} {}", process.workload.as_ref().unwrap_or(&process.comm), process.pid),
        devices: process.devices.clone(),
        pids: vec![process.pid],
        state: process.state,
        worst_finding: process.worst_finding.clone(),
        memory_bytes: process.memory_bytes(),
        error_count: process.error_count,
        ..LiveJobRow::default()
    }
}
