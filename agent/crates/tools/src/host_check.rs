//! `warpwatch status --host-only`: the verdict on a host's hardware, on which a node may be drained.

use anyhow::{Result, bail, ensure};
use warpwatch_analysis::host_verdict;
use warpwatch_model::finding::{FaultOrigin, Finding, FindingKind};
use warpwatch_model::health::{Health, HealthVerdict};
use warpwatch_model::source::Source;

/// Leaves out what is a job's or the agent's fault. Fails if the rest cannot be judged, so that a
/// host which cannot be seen never passes for healthy.
pub fn of_host_alone(mut health: Health) -> Result<Health> {
    // An agent of an earlier release, or one whose engine is stuck, gives only reasons.
    ensure!(
        health.reasons.is_empty() || !health.findings.is_empty(),
        "the agent does not say whether the hardware is at fault: {}",
        health.reasons.join("; ")
    );
    // A pause is for work on the driver, which can log faults of its own.
    ensure!(!health.paused, "the devices cannot be judged, because the agent is paused");
    health.findings.retain(is_beyond_tenants);
    (health.verdict, health.reasons) = host_verdict(&health.findings);
    if health.verdict != HealthVerdict::Healthy {
        return Ok(health);
    }
    let source = |wanted: Source| health.sources.iter().find(|one| one.source == wanted.name());
    let (nvml, npu) = (source(Source::NVML), source(Source::NPU));
    if [nvml, npu].into_iter().flatten().any(|source| source.up) {
        return Ok(health);
    }
    bail!("the devices cannot be judged; nvml: {}", nvml.map_or("", |nvml| &nvml.detail))
}

/// A job can fill the host's memory, although that finding names no job.
fn is_beyond_tenants(finding: &Finding) -> bool {
    finding.origin == FaultOrigin::Host && finding.kind != FindingKind::HostMemoryFull
}

#[cfg(test)]
mod tests {
    use warpwatch_model::finding::{Severity, Subject};

    use super::*;

    fn verdict(findings: &[(FindingKind, Severity)], is_nvml_up: bool) -> Option<HealthVerdict> {
        let finding = |&(kind, severity)| {
            Finding::new(kind, severity, Subject::default(), Default::default(), "")
        };
        let health = serde_json::json!({
            "findings": findings.iter().map(finding).collect::<Vec<_>>(),
            "sources": [{ "source": "nvml", "up": is_nvml_up, "state": "healthy", "detail": "" }],
        });
        Some(of_host_alone(serde_json::from_value(health).unwrap()).ok()?.verdict)
    }

    #[test]
    fn only_the_hardware_counts_and_unseen_hardware_is_not_healthy() {
        let of_others = [
            (FindingKind::JobStuck, Severity::Critical),
            (FindingKind::ProcessFailing, Severity::Critical),
            (FindingKind::HostMemoryFull, Severity::Warning),
            (FindingKind::SourceUnhealthy, Severity::Critical),
        ];
        assert_eq!(verdict(&of_others, true), Some(HealthVerdict::Healthy));
        assert_eq!(verdict(&of_others, false), None);
        let throttled = [(FindingKind::GpuThrottled, Severity::Warning)];
        assert_eq!(verdict(&throttled, true), Some(HealthVerdict::Degraded));
        let logged_fault = [(FindingKind::GpuFatalXid, Severity::Critical)];
        assert_eq!(verdict(&logged_fault, false), Some(HealthVerdict::Failing));
    }
}
