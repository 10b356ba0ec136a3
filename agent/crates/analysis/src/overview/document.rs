//! Puts the overview together from the rows of findings, devices, jobs and processes.

use warpwatch_model::device::{Device, DeviceCondition, Figure};
use warpwatch_model::overview::{DeviceRow, FindingRow, Overview};
use warpwatch_model::snapshot::Snapshot;

use super::finding_rows::{finding_rows, is_about_device};
use super::job_grouping::group_into_jobs;
use super::job_rows::job_rows;
use super::process_rows::process_rows;
use super::{caveats, ranks};
use crate::diagnosis::host_verdict;

const FORMAT_VERSION: u32 = 1;

/// Returns the document that `/api/v1/overview` serves.
pub fn overview(snapshot: &Snapshot) -> Overview {
    let mut processes = process_rows(snapshot);
    ranks::add_ranks(&mut processes, snapshot);
    let mut jobs = group_into_jobs(&mut processes, snapshot);
    let findings = finding_rows(snapshot, &mut processes, &mut jobs);
    let (verdict, reasons) = host_verdict(&snapshot.findings);
    Overview {
        version: FORMAT_VERSION,
        hostname: snapshot.hostname.to_string(),
        timestamp_seconds: snapshot.taken_at.as_secs_f64(),
        verdict,
        reasons,
        unknowns: snapshot.unknowns.clone(),
        host: snapshot.host,
        devices: snapshot.devices.iter().map(|device| device_row(device, &findings)).collect(),
        jobs: job_rows(jobs, &processes, &findings),
        findings,
        processes,
        paused: snapshot.is_paused(),
        processes_caveat: caveats::of_processes(snapshot).map(str::to_owned),
    }
}

fn device_row(device: &Device, findings: &[FindingRow]) -> DeviceRow {
    let worst_finding = findings.iter().find(|row| is_about_device(&row.finding, device));
    DeviceRow {
        name: device.title(),
        uuid: device.identity.uuid.clone(),
        model: device.identity.model.clone(),
        up: device.condition == DeviceCondition::Up,
        utilization_ratio: device.figures.get(Figure::Utilization),
        memory_used_bytes: device.figures.get(Figure::MemoryUsed),
        memory_total_bytes: device.figures.get(Figure::MemoryTotal),
        temperature_celsius: device.figures.get(Figure::Temperature),
        power_watts: device.figures.get(Figure::Power),
        worst_finding: worst_finding.map(FindingRow::mark),
    }
}
