//! One verdict on the host, with its reasons, and the state of each source and exporter.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use warpwatch_model::device::{DeviceClass, DeviceCondition, Figure};
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::{Source, SourceState, reason};
use warpwatch_model::units;

use crate::overview::{self, ProcessState};

/// The same as in the alert GpuFatalXid.
const FATAL_XIDS: [u32; 10] = [48, 62, 64, 74, 79, 95, 109, 119, 120, 140];
const XID_MEMORY: Duration = Duration::from_secs(15 * 60);
const FULL_MEMORY: f64 = 0.95;
/// Some calls fail in the normal course of things, so it takes both of these.
const MANY_ERRORS: u64 = 100;
const HIGH_ERROR_RATIO: f64 = 0.1;
const LONG_STUCK_SECONDS: f64 = 60.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HealthVerdict {
    #[default]
    Healthy,
    Degraded,
    Failing,
}

impl HealthVerdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Failing => "failing",
        }
    }
}

fn source_findings(snapshot: &Snapshot) -> Vec<(HealthVerdict, String)> {
    if snapshot.is_paused() {
        return vec![(HealthVerdict::Degraded, "the agent is paused".to_owned())];
    }
    let has_libcuda = snapshot.agent.probes.as_ref().is_some_and(|all| all.libraries > 0);
    let has = |class| snapshot.devices_of(class).next().is_some();
    let has_only_npus = has(DeviceClass::Npu) && !has(DeviceClass::Gpu) && !has_libcuda;
    let faults = snapshot.sources.iter().filter_map(|(source, status)| {
        let verdict = match status.state {
            _ if status.reason == reason::PANIC => HealthVerdict::Failing,
            SourceState::Starting | SourceState::Healthy | SourceState::Disabled => return None,
            _ if has_only_npus
                && [Source::NVML, Source::IOCTLS, Source::KERNEL_LOG].contains(source) =>
            {
                return None;
            }
            SourceState::Unsupported if ![Source::PROBES, Source::NVML].contains(source) => {
                return None;
            }
            SourceState::Degraded | SourceState::Failed | SourceState::Unsupported => {
                HealthVerdict::Degraded
            }
        };
        Some((verdict, format!("{}: {}", source.name(), status.message())))
    });
    let is_starting =
        snapshot.sources.iter().any(|(_, status)| status.state == SourceState::Starting);
    let sees_nothing = !is_starting
        && ![Source::PROBES, Source::NVML, Source::NPU].iter().any(|one| snapshot.is_up(one));
    let blindness = sees_nothing.then(|| {
        (HealthVerdict::Failing, "neither the probes nor any device can be read".to_owned())
    });
    faults.chain(blindness).collect()
}

/// The worst reason comes first.
pub fn judge(
    snapshot: &Snapshot,
    processes: &[overview::ProcessRow],
) -> (HealthVerdict, Vec<String>) {
    let mut found = source_findings(snapshot);
    for device in snapshot.devices.iter().filter(|device| device.condition != DeviceCondition::Up) {
        found.push((HealthVerdict::Failing, format!("{} is down", device.title())));
    }
    for gpu in snapshot.devices_of(DeviceClass::Gpu) {
        let causes = [Figure::SoftwareThermal, Figure::HardwareThermal, Figure::PowerBrake];
        if causes.iter().any(|cause| gpu.figures.get(*cause) == Some(1.0)) {
            found.push((
                HealthVerdict::Degraded,
                format!("GPU {} is slowed by heat or the power brake", gpu.identity.index),
            ));
        }
    }
    for xid in snapshot
        .xids
        .iter()
        .filter(|xid| xid.last_seen.is_some_and(|at| snapshot.taken_at < at + XID_MEMORY))
    {
        let gpu = xid.index.map_or("a GPU".to_owned(), |index| format!("GPU {index}"));
        let code = xid.code.filter(|code| FATAL_XIDS.contains(code));
        found.extend(code.map(|code| {
            (HealthVerdict::Failing, format!("{gpu} had Xid {code} in the last 15 minutes"))
        }));
    }
    let memory = snapshot.host.memory_used_bytes.zip(snapshot.host.memory_total_bytes);
    if let Some(ratio) =
        memory.map(|(used, all)| used as f64 / all as f64).filter(|ratio| *ratio >= FULL_MEMORY)
    {
        found.push((
            HealthVerdict::Degraded,
            format!("the host's memory is {} full", units::percent(ratio)),
        ));
    }
    let recent = snapshot.recent_errors;
    if recent.errors >= MANY_ERRORS
        && recent.errors as f64 >= HIGH_ERROR_RATIO * recent.results_seen as f64
    {
        let why = format!(
            "{} of the last minute's {} driver calls with a result failed",
            recent.errors, recent.results_seen
        );
        found.push((HealthVerdict::Degraded, why));
    }
    let is_stuck = |one: &&overview::ProcessRow| {
        one.state == ProcessState::Stuck && one.blocked_seconds >= Some(LONG_STUCK_SECONDS)
    };
    let stuck: Vec<_> = processes.iter().filter(is_stuck).collect();
    if let Some(first) = stuck.first() {
        let others = if stuck.len() > 1 {
            format!(", and so have {} more", stuck.len() - 1)
        } else {
            String::new()
        };
        found.push((
            HealthVerdict::Degraded,
            format!("process {} has been in one driver call for over a minute{others}", first.pid),
        ));
    }
    found.sort_by_key(|(verdict, _)| std::cmp::Reverse(*verdict));
    let verdict = found.first().map_or(HealthVerdict::Healthy, |(verdict, _)| *verdict);
    (verdict, found.into_iter().map(|(_, reason)| reason).collect())
}

pub fn summary(snapshot: &Snapshot) -> Value {
    let sources = snapshot.sources.iter().map(|(source, status)| {
        json!({
            "source": source.name(),
            "up": status.state.is_up(),
            "state": status.state.name(),
            "reason": Some(&status.reason).filter(|reason| !reason.is_empty()),
            "detail": status.message(),
        })
    });
    let exporters = snapshot.agent.exports.0.iter().map(|(name, all)| {
        json!({
            "exporter": name,
            "endpoint": all.endpoint,
            "successes": all.successes,
            "failures": all.failures,
            "families": all.last.map(|(last, _)| last.families),
            "series": all.last.map(|(last, _)| last.series),
            "duration_seconds": all.last.map(|(last, _)| last.took.as_secs_f64()),
            "last_success_timestamp_seconds": all.last.map(|(_, at)| at.as_secs_f64()),
        })
    });
    let (processes, recent) = (overview::processes(snapshot), snapshot.recent_errors);
    let (verdict, reasons) = judge(snapshot, &processes);
    let is_active = |one: &&overview::ProcessRow| {
        matches!(one.state, ProcessState::Running | ProcessState::Waiting)
    };
    let (is_probed, figures) = (snapshot.is_up(&Source::PROBES), |figure| {
        snapshot.devices_of(DeviceClass::Gpu).filter_map(move |gpu| gpu.figures.get(figure))
    });
    let sum = |figure| figures(figure).reduce(|sum, value| sum + value);
    json!({
        "verdict": verdict,
        "reasons": reasons,
        "host": snapshot.host,
        "gpus": {
            "count": Some(snapshot.devices_of(DeviceClass::Gpu).count()).filter(|count| *count > 0 || snapshot.is_up(&Source::NVML)),
            "utilization_ratio": sum(Figure::Utilization).map(|sum| sum / figures(Figure::Utilization).count() as f64),
            "memory_used_bytes": sum(Figure::MemoryUsed).map(|bytes| bytes as u64),
            "memory_total_bytes": sum(Figure::MemoryTotal).map(|bytes| bytes as u64),
        },
        "processes": (is_probed || snapshot.is_up(&Source::NVML) || !processes.is_empty()).then_some(processes.len()),
        "active_processes": is_probed.then(|| processes.iter().filter(is_active).count()),
        "calls_in_flight": snapshot.calls_in_flight,
        "errors_per_second": snapshot.calls_in_flight.map(|_| recent.errors as f64 / recent.period.as_secs_f64().max(1.0)),
        "error_ratio": (recent.results_seen > 0).then(|| recent.errors as f64 / recent.results_seen as f64),
        "hostname": snapshot.hostname,
        "timestamp_seconds": snapshot.taken_at.as_secs_f64(),
        "paused": snapshot.is_paused(),
        "sources": sources.collect::<Value>(),
        "exporters": exporters.collect::<Value>(),
    })
}
