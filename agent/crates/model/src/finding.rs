//! A finding is one judgement about the host or a job, with its evidence. Every view, the log and
//! the metrics show the same findings. docs/concepts/findings.md has the rule behind each kind.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::ledger::ProcessLabels;
use crate::units;
use crate::workload::Workload;

/// What is wrong. Among findings of one severity, the earlier kind is shown first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FindingKind {
    // The host's hardware.
    GpuDown,
    GpuMissing,
    GpuNeedsRecovery,
    GpuFatalXid,
    GpuSuspectXid,
    NvswitchFault,
    GpuRowRemapFailed,
    GpuRowRemapPending,
    GpuUncorrectedEcc,
    GpuOverheating,
    GpuThrottled,
    NvlinkDown,
    NvlinkUnstable,
    PcieDegraded,
    NpuDown,
    HostMemoryFull,

    // A tenant's job.
    ProcessFailing,
    JobXid,
    RankWaitedFor,
    JobStuck,
    RankSlow,
    StepsSlower,
    OutOfMemory,
    MemoryGrowing,
    CompilingAfterWarmUp,
    HeldButIdle,

    // The agent itself.
    SourceUnhealthy,
    AgentPaused,
    NothingReadable,

    /// A newer agent has sent a kind that this build does not know.
    #[serde(other)]
    Other,
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it is one of the two findings of a hang: the victims', or the culprit's.
    pub fn is_hang(self) -> bool {
        matches!(self, Self::JobStuck | Self::RankWaitedFor)
    }

    pub fn origin(self) -> FaultOrigin {
        match self {
            kind if kind < Self::ProcessFailing => FaultOrigin::Host,
            kind if kind < Self::SourceUnhealthy => FaultOrigin::Job,
            _ => FaultOrigin::Agent,
        }
    }
}

/// Whose fault a finding is, and so who has to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FaultOrigin {
    Host,
    /// Draining the node would not help.
    Job,
    /// The agent cannot see all that it should.
    Agent,
}

impl FaultOrigin {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// How urgent a finding is. A worse severity compares as greater.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// Something is wasteful, and nothing is broken.
    Info,
    Warning,
    /// The subject cannot do its work until someone acts.
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What a finding is about. A field is `None` if it does not apply or is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Subject {
    pub pid: Option<u32>,
    pub comm: Option<String>,
    #[serde(rename = "labels", with = "crate::workload::as_labels")]
    pub workload: Workload,
    pub uuid: Option<String>,
    /// The device's index.
    pub index: Option<u32>,
    /// This is set only for a device without a UUID, such as an NVSwitch or a missing GPU.
    pub pci_address: Option<String>,
    /// The name of one of the agent's sources.
    pub source: Option<String>,
}

impl Subject {
    pub fn of_device(device: &Device) -> Self {
        let identity = &device.identity;
        Self {
            uuid: identity.uuid.clone(),
            index: Some(identity.index),
            pci_address: identity.pci_address.clone().filter(|_| identity.uuid.is_none()),
            ..Self::default()
        }
    }

    pub fn of_process(labels: &ProcessLabels) -> Self {
        Self {
            pid: labels.pid,
            comm: Some(labels.comm.clone()),
            uuid: labels.uuid.as_deref().map(str::to_owned),
            ..Self::of_workload(&labels.workload)
        }
    }

    pub fn of_workload(workload: &Workload) -> Self {
        Self { workload: workload.clone(), ..Self::default() }
    }
}

/// One thing that is wrong now. A subject has at most one finding of each kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    pub origin: FaultOrigin,
    pub subject: Subject,
    /// The processes that the finding concerns, which include the subject's.
    pub pids: Vec<u32>,
    /// When the fault began, or else when the agent first saw it.
    pub since_timestamp_seconds: f64,
    /// One line that names the subject and says what is wrong with it.
    pub summary: String,
    /// What was observed, with its figures.
    pub evidence: Vec<String>,
    /// What to do.
    pub advice: String,
}

impl Finding {
    /// `since` is a Unix time. A rule that cannot tell when the fault began passes the snapshot's
    /// time, and the finding then keeps the time of its first snapshot.
    pub fn new(
        kind: FindingKind,
        severity: Severity,
        subject: Subject,
        since: Duration,
        summary: impl Into<String>,
    ) -> Self {
        Self {
            kind,
            severity,
            origin: kind.origin(),
            pids: subject.pid.into_iter().collect(),
            subject,
            since_timestamp_seconds: since.as_secs_f64(),
            summary: summary.into(),
            evidence: Vec::new(),
            advice: String::new(),
        }
    }

    /// Whether it is about processes that ran out of memory and exited. Other processes may have
    /// its `pids` by now.
    pub fn is_about_exits(&self) -> bool {
        self.kind == FindingKind::OutOfMemory && self.subject.pid.is_none()
    }

    pub fn because(mut self, evidence: impl Into<String>) -> Self {
        self.evidence.push(evidence.into());
        self
    }

    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    /// The first line in a view, such as `critical (job, 14 s): process 7 (python) is stuck`.
    pub fn headline(&self, now_timestamp_seconds: f64) -> String {
        let age = units::age(now_timestamp_seconds - self.since_timestamp_seconds);
        format!("{} ({}, {age}): {}", self.severity.name(), self.origin.name(), self.summary)
    }

    /// The lines below the headline: the evidence, and then the advice.
    pub fn details(&self) -> impl Iterator<Item = String> {
        let evidence = self.evidence.iter().map(|line| format!("- {line}"));
        evidence.chain([self.advice.clone()])
    }
}
