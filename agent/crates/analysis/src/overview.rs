//! Makes the overview of a snapshot: the host's verdict, and a row for each device and process.

use warpwatch_model::device::{Device, DeviceCondition, Figure};
use warpwatch_model::overview::{DeviceRow, FindingRow, Overview};
use warpwatch_model::snapshot::Snapshot;

use crate::diagnosis::host_verdict;
use crate::process_rows::process_rows;

const FORMAT_VERSION: u32 = 1;

/// Returns the document that `/api/v1/overview` serves.
pub fn overview(snapshot: &Snapshot) -> Overview {
    let processes = process_rows(snapshot);
    let (verdict, reasons) = host_verdict(&snapshot.findings);
    let device_row = |device: &Device| DeviceRow {
        name: device.title(),
        uuid: device.identity.uuid.clone(),
        model: device.identity.model.clone(),
        up: device.condition == DeviceCondition::Up,
        utilization_ratio: device.figures.get(Figure::Utilization),
        memory_used_bytes: device.figures.get(Figure::MemoryUsed),
        memory_total_bytes: device.figures.get(Figure::MemoryTotal),
        temperature_celsius: device.figures.get(Figure::Temperature),
        power_watts: device.figures.get(Figure::Power),
        worst_finding: None,
    };
    let finding_row = |finding: &warpwatch_model::finding::Finding| FindingRow {
        finding: finding.clone(),
        key: String::new(),
        job: None,
        job_name: None,
        devices: Vec::new(),
    };
    Overview {
        version: FORMAT_VERSION,
        hostname: snapshot.hostname.to_string(),
        timestamp_seconds: snapshot.taken_at.as_secs_f64(),
        verdict,
        reasons,
        findings: snapshot.findings.iter().map(finding_row).collect(),
        unknowns: snapshot.unknowns.clone(),
        host: snapshot.host,
        devices: snapshot.devices.iter().map(device_row).collect(),
        processes,
        paused: snapshot.is_paused(),
        ..Overview::default()
    }
}
