//! Decides whether the host is healthy, degraded or failing, and gives the reasons.

use std::time::Duration;

use warpwatch_model::device::{DeviceClass, DeviceCondition, Figure};
use warpwatch_model::health::HealthVerdict;
use warpwatch_model::overview::{ProcessRow, ProcessState};
use warpwatch_model::snapshot::{RecentErrors, Snapshot};
use warpwatch_model::source::{Source, SourceState, reason};
use warpwatch_model::units;

/// The alert GpuFatalXid has the same list.
const FATAL_XIDS: [u32; 10] = [48, 62, 64, 74, 79, 95, 109, 119, 120, 140];
/// A fatal Xid makes the host fail for this long.
const FATAL_XID_WINDOW: Duration = Duration::from_secs(15 * 60);
const FULL_MEMORY_RATIO: f64 = 0.95;
/// Some driver calls fail in any healthy job, so errors have to reach this count and the ratio too.
const MANY_ERRORS: u64 = 100;
const HIGH_ERROR_RATIO: f64 = 0.1;
/// A stuck process degrades the host once its call is this old.
const LONG_STUCK_SECONDS: f64 = 60.0;

/// One reason why the host is not healthy.
struct Finding {
    severity: HealthVerdict,
    reason: String,
}

impl Finding {
    fn degraded(reason: String) -> Self {
        Self { severity: HealthVerdict::Degraded, reason }
    }

    fn failing(reason: String) -> Self {
        Self { severity: HealthVerdict::Failing, reason }
    }
}

/// Returns the verdict and the reasons for it. The worst reason comes first.
pub fn host_verdict(snapshot: &Snapshot, processes: &[ProcessRow]) -> (HealthVerdict, Vec<String>) {
    let mut findings = source_findings(snapshot);
    findings.extend(device_findings(snapshot));
    findings.extend(xid_findings(snapshot));
    findings.extend(memory_finding(snapshot));
    findings.extend(error_finding(snapshot.recent_errors));
    findings.extend(stuck_finding(processes));
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let verdict = findings.first().map_or(HealthVerdict::Healthy, |worst| worst.severity);
    (verdict, findings.into_iter().map(|finding| finding.reason).collect())
}

fn source_findings(snapshot: &Snapshot) -> Vec<Finding> {
    if snapshot.is_paused() {
        return vec![Finding::degraded("the agent is paused".to_owned())];
    }
    let has_libcuda = snapshot.agent.probes.as_ref().is_some_and(|probes| probes.libraries > 0);
    let has = |class| snapshot.devices_of(class).next().is_some();
    let has_only_npus = has(DeviceClass::Npu) && !has(DeviceClass::Gpu) && !has_libcuda;
    let mut findings = Vec::new();
    for (source, status) in &snapshot.sources {
        let is_for_gpus = [Source::NVML, Source::IOCTLS, Source::KERNEL_LOG].contains(source);
        let is_optional = ![Source::PROBES, Source::NVML].contains(source);
        let severity = match status.state {
            _ if status.reason == reason::PANIC => HealthVerdict::Failing,
            SourceState::Starting | SourceState::Healthy | SourceState::Disabled => continue,
            _ if has_only_npus && is_for_gpus => continue,
            SourceState::Unsupported if is_optional => continue,
            SourceState::Degraded | SourceState::Failed | SourceState::Unsupported => {
                HealthVerdict::Degraded
            }
        };
        let reason = format!("{}: {}", source.name(), status.message());
        findings.push(Finding { severity, reason });
    }
    let is_starting =
        snapshot.sources.iter().any(|(_, status)| status.state == SourceState::Starting);
    let has_data =
        [Source::PROBES, Source::NVML, Source::NPU].iter().any(|source| snapshot.is_up(source));
    if !is_starting && !has_data {
        findings.push(Finding::failing("neither the probes nor any device can be read".to_owned()));
    }
    findings
}

fn device_findings(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    for device in snapshot.devices.iter().filter(|device| device.condition != DeviceCondition::Up) {
        findings.push(Finding::failing(format!("{} is down", device.title())));
    }
    for gpu in snapshot.devices_of(DeviceClass::Gpu) {
        let causes = [Figure::SoftwareThermal, Figure::HardwareThermal, Figure::PowerBrake];
        if causes.iter().any(|cause| gpu.figures.get(*cause) == Some(1.0)) {
            let reason = format!("GPU {} is slowed by heat or the power brake", gpu.identity.index);
            findings.push(Finding::degraded(reason));
        }
    }
    findings
}

fn xid_findings(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    snapshot.xids.iter().filter_map(|xid| {
        let code = xid.code.filter(|code| FATAL_XIDS.contains(code))?;
        let is_recent = snapshot.taken_at < xid.last_seen? + FATAL_XID_WINDOW;
        let gpu = xid.index.map_or("a GPU".to_owned(), |index| format!("GPU {index}"));
        is_recent.then(|| Finding::failing(format!("{gpu} had Xid {code} in the last 15 minutes")))
    })
}

fn memory_finding(snapshot: &Snapshot) -> Option<Finding> {
    let ratio = snapshot.host.memory_used_bytes? as f64 / snapshot.host.memory_total_bytes? as f64;
    (ratio >= FULL_MEMORY_RATIO)
        .then(|| Finding::degraded(format!("the host's memory is {} full", units::percent(ratio))))
}

fn error_finding(RecentErrors { errors, results_seen, .. }: RecentErrors) -> Option<Finding> {
    let is_high = errors >= MANY_ERRORS && errors as f64 >= HIGH_ERROR_RATIO * results_seen as f64;
    is_high.then(|| {
        Finding::degraded(format!(
            "{errors} of the last minute's {results_seen} driver calls with a result failed"
        ))
    })
}

fn stuck_finding(processes: &[ProcessRow]) -> Option<Finding> {
    let mut stuck = processes.iter().filter(|process| {
        process.state == ProcessState::Stuck && process.blocked_seconds >= Some(LONG_STUCK_SECONDS)
    });
    let pid = stuck.next()?.pid;
    let others = match stuck.count() {
        0 => String::new(),
        count => format!(", and so have {count} more"),
    };
    let reason = format!("process {pid} has been in one driver call for over a minute{others}");
    Some(Finding::degraded(reason))
}
