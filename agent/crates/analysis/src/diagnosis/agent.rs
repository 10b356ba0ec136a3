//! Judges the agent's own sources and the host's memory, and says what cannot be judged.

use warpwatch_model::device::DeviceClass;
use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::{Remedy, Source, SourceState, SourceStatus, reason};
use warpwatch_model::units;

const FULL_MEMORY_RATIO: f64 = 0.95;

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let about_the_host = |kind, severity, summary: &str| {
        Finding::new(kind, severity, Subject::default(), snapshot.taken_at, summary)
    };
    let mut findings = Vec::from_iter(full_memory(snapshot));
    if snapshot.is_paused() {
        findings.push(
            about_the_host(FindingKind::AgentPaused, Severity::Warning, "the agent is paused")
                .because("it has let go of the driver, and sees neither jobs nor devices")
                .advise("Run `warpwatch resume`."),
        );
        return findings;
    }
    let sources = snapshot.sources.iter();
    findings.extend(sources.filter_map(|(source, status)| unhealthy(snapshot, source, status)));
    let is_starting =
        snapshot.sources.iter().any(|(_, status)| status.state == SourceState::Starting);
    let has_data =
        [Source::PROBES, Source::NVML, Source::NPU].iter().any(|source| snapshot.is_up(source));
    if !is_starting && !has_data {
        let summary = "neither the probes nor any device can be read";
        findings.push(
            about_the_host(FindingKind::NothingReadable, Severity::Critical, summary)
                .because("the sources probes, nvml and npu are all down")
                .advise("Run `warpwatch doctor`."),
        );
    }
    findings
}

fn has_only_npus(snapshot: &Snapshot) -> bool {
    let has_libcuda = snapshot.agent.probes.as_ref().is_some_and(|probes| probes.libraries > 0);
    let has = |class| snapshot.devices_of(class).next().is_some();
    has(DeviceClass::Npu) && !has(DeviceClass::Gpu) && !has_libcuda
}

fn unhealthy(snapshot: &Snapshot, source: &Source, status: &SourceStatus) -> Option<Finding> {
    let is_for_gpus = [Source::NVML, Source::IOCTLS, Source::KERNEL_LOG].contains(source);
    let is_optional = ![Source::PROBES, Source::NVML].contains(source);
    let severity = match status.state {
        _ if status.reason == reason::PANIC => Severity::Critical,
        SourceState::Starting | SourceState::Healthy | SourceState::Disabled => return None,
        _ if is_for_gpus && has_only_npus(snapshot) => return None,
        SourceState::Unsupported if is_optional => return None,
        SourceState::Degraded | SourceState::Failed | SourceState::Unsupported => Severity::Warning,
    };
    let subject = Subject { source: Some(source.name().to_owned()), ..Subject::default() };
    let summary = format!("{}: {}", source.name(), status.message());
    let advice = match status.remedy {
        Some(Remedy::WaitFor(_)) => "The agent keeps trying. `warpwatch doctor` says more.",
        _ => "Run `warpwatch doctor`, and read the agent's log.",
    };
    let state = status.state.name();
    Some(
        Finding::new(FindingKind::SourceUnhealthy, severity, subject, snapshot.taken_at, summary)
            .because(format!("the source is {state}, with the reason {}", status.reason))
            .advise(advice),
    )
}

fn full_memory(snapshot: &Snapshot) -> Option<Finding> {
    let used = snapshot.host.memory_used_bytes? as f64;
    let total = snapshot.host.memory_total_bytes? as f64;
    (used / total >= FULL_MEMORY_RATIO).then(|| {
        let summary = format!("the host's memory is {} full", units::percent(used / total));
        let (kind, since) = (FindingKind::HostMemoryFull, snapshot.taken_at);
        Finding::new(kind, Severity::Warning, Subject::default(), since, summary)
            .because(format!("{} of {} are in use", units::bytes(used), units::bytes(total)))
            .advise("Find what holds it before the kernel kills a job.")
    })
}

/// An absence of findings means health only for what the agent can see.
pub fn unknowns(snapshot: &Snapshot) -> Vec<String> {
    if has_only_npus(snapshot) {
        return Vec::new();
    }
    let mut unknowns = Vec::new();
    if !snapshot.is_up(&Source::PROBES) {
        unknowns.push("whether jobs hang or fail, because the probes are not running");
    } else if !snapshot.agent.sees_returns() {
        unknowns.push("whether calls fail or block, because no call has a return probe");
    }
    if !snapshot.is_up(&Source::NVML) {
        unknowns.push(
            "whether the GPUs are healthy, or busy with hung jobs, because NVML cannot be read",
        );
    }
    if !snapshot.is_up(&Source::KERNEL_LOG) {
        unknowns.push("whether the driver has logged faults, because the kernel's log is not read");
    }
    unknowns.into_iter().map(str::to_owned).collect()
}
