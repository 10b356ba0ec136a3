//! The series of the open findings, on which the alerts rest, and the counts of incidents.

use warpwatch_model::finding::Finding;
use warpwatch_model::snapshot::Snapshot;

use super::workloads;
use super::writer::{FamilyWriter, Labels, UNKNOWN};

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let samples = snapshot.findings.iter();
    writer.gauge(
        "gpu_finding_since_timestamp_seconds",
        "When an open finding began.",
        samples.map(|finding| (labels(finding, snapshot), finding.since_timestamp_seconds)),
    );
    let counts = snapshot.incidents.iter();
    writer.counter(
        "warpwatch_incidents_total",
        "Incidents that the agent has recorded, without their repeats.",
        counts.map(|(kind, count)| (Labels::default().with("kind", kind.name()), *count as f64)),
    );
    writer.gauge(
        "warpwatch_diagnosis_seconds",
        "How long the agent took to work out the findings for this scrape.",
        snapshot.agent.diagnosis_time.map(|time| (Labels::default(), time.as_secs_f64())),
    );
}

/// The labels are those of the subject's own series, so that the two can be joined.
fn labels(Finding { kind, severity, subject, .. }: &Finding, snapshot: &Snapshot) -> Labels {
    let is_device = subject.pid.is_none()
        && (subject.uuid.is_some() || subject.index.is_some() || subject.pci_address.is_some());
    let uuid = subject.uuid.as_deref().unwrap_or(UNKNOWN);
    let labels = Labels::default()
        .with("kind", kind.name())
        .with("severity", severity.name())
        .with_optional("hostname", is_device.then_some(&snapshot.hostname))
        .with_optional("pid", subject.pid)
        .with_optional("comm", subject.comm.as_ref());
    workloads::with_workload(labels, &subject.workload)
        .with_optional("uuid", (is_device || subject.pid.is_some()).then_some(uuid))
        .with_optional("index", subject.index)
        .with_optional("pci_address", subject.pci_address.as_ref())
        .with_optional("source", subject.source.as_ref())
}
