//! Gives one verdict on the host, with its reasons.

use std::time::Duration;

use warpwatch_model::device::{DeviceClass, DeviceCondition, Figure};
use warpwatch_model::health::HealthVerdict;
use warpwatch_model::overview::{ProcessRow, ProcessState};
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::{Source, SourceState, reason};
use warpwatch_model::units;

/// The same as in the alert GpuFatalXid.
const FATAL_XIDS: [u32; 10] = [48, 62, 64, 74, 79, 95, 109, 119, 120, 140];
const XID_MEMORY: Duration = Duration::from_secs(15 * 60);
const FULL_MEMORY: f64 = 0.95;
/// Some calls fail in the normal course of things, so it takes both of these.
const MANY_ERRORS: u64 = 100;
const HIGH_ERROR_RATIO: f64 = 0.1;
const LONG_STUCK_SECONDS: f64 = 60.0;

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
pub fn judge(snapshot: &Snapshot, processes: &[ProcessRow]) -> (HealthVerdict, Vec<String>) {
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
    let is_stuck = |one: &&ProcessRow| {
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
