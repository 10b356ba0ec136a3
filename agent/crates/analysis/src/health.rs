//! Makes the health document of a snapshot: the verdict, the main figures, and the state of each
//! source and exporter.

use warpwatch_model::device::{DeviceClass, Figure};
use warpwatch_model::exports::ExportStatistics;
use warpwatch_model::health::{ExporterHealth, GpuSummary, Health, SourceHealth};
use warpwatch_model::overview::{ProcessRow, ProcessState};
use warpwatch_model::snapshot::{RecentErrors, Snapshot};
use warpwatch_model::source::{Source, SourceStatus};

use crate::diagnosis::host_verdict;
use crate::overview::process_rows;

/// Returns the document that `/api/v1/health` serves.
pub fn health(snapshot: &Snapshot) -> Health {
    let processes = process_rows(snapshot);
    let (verdict, reasons) = host_verdict(&snapshot.findings);
    let is_active =
        |row: &&ProcessRow| matches!(row.state, ProcessState::Running | ProcessState::Waiting);
    let is_probed = snapshot.is_up(&Source::PROBES);
    let sees_processes = is_probed || snapshot.is_up(&Source::NVML) || !processes.is_empty();
    let RecentErrors { period, results_seen, errors } = snapshot.recent_errors;
    let sees_results = snapshot.calls_in_flight.is_some();
    Health {
        hostname: snapshot.hostname.to_string(),
        timestamp_seconds: snapshot.taken_at.as_secs_f64(),
        verdict,
        reasons,
        findings: snapshot.findings.clone(),
        unknowns: snapshot.unknowns.clone(),
        paused: snapshot.is_paused(),
        host: snapshot.host,
        gpus: gpu_summary(snapshot),
        processes: sees_processes.then_some(processes.len()),
        active_processes: is_probed.then(|| processes.iter().filter(is_active).count()),
        calls_in_flight: snapshot.calls_in_flight,
        errors_per_second: sees_results.then(|| errors as f64 / period.as_secs_f64().max(1.0)),
        error_ratio: (results_seen > 0).then(|| errors as f64 / results_seen as f64),
        sources: snapshot
            .sources
            .iter()
            .map(|(source, status)| source_health(source, status))
            .collect(),
        exporters: snapshot
            .agent
            .exports
            .0
            .iter()
            .map(|(name, statistics)| exporter_health(name, statistics))
            .collect(),
    }
}

fn gpu_summary(snapshot: &Snapshot) -> GpuSummary {
    let gpus = || snapshot.devices_of(DeviceClass::Gpu);
    let values = |figure| gpus().filter_map(move |gpu| gpu.figures.get(figure));
    let sum = |figure| values(figure).reduce(|sum, value| sum + value);
    GpuSummary {
        count: Some(gpus().count()).filter(|count| *count > 0 || snapshot.is_up(&Source::NVML)),
        utilization_ratio: sum(Figure::Utilization)
            .map(|sum| sum / values(Figure::Utilization).count() as f64),
        memory_used_bytes: sum(Figure::MemoryUsed).map(|bytes| bytes as u64),
        memory_total_bytes: sum(Figure::MemoryTotal).map(|bytes| bytes as u64),
    }
}

fn source_health(source: &Source, status: &SourceStatus) -> SourceHealth {
    SourceHealth {
        source: source.name().to_owned(),
        up: status.state.is_up(),
        state: status.state,
        reason: Some(status.reason.clone()).filter(|reason| !reason.is_empty()),
        detail: status.message(),
    }
}

fn exporter_health(name: &str, statistics: &ExportStatistics) -> ExporterHealth {
    let (size, delivered_at) = statistics.last.unzip();
    ExporterHealth {
        exporter: name.to_owned(),
        endpoint: statistics.endpoint.clone(),
        successes: statistics.successes,
        failures: statistics.failures,
        families: size.map(|size| size.families),
        series: size.map(|size| size.series),
        duration_seconds: size.map(|size| size.took.as_secs_f64()),
        last_success_timestamp_seconds: delivered_at.map(|at| at.as_secs_f64()),
    }
}
