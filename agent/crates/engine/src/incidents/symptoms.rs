//! Picks the signs of a fault of the host's out of NVML's polls and events and the kernel's log.

use std::collections::BTreeMap;
use std::time::Duration;

use warpwatch_model::device::{
    Device, DeviceCondition, DriverEvent, Figure, LoggedSxid, LoggedXid, StatedSeverity, SxidLine,
    XidClass, XidMeaning, is_always_fatal_sxid,
};
use warpwatch_model::finding::FindingKind;

/// A busy driver can keep a call waiting for a while, with nothing wrong.
const LONGEST_STALL: Duration = Duration::from_secs(30);
const MAX_GPUS: usize = 256;

/// One sign of a fault.
#[derive(Clone)]
pub struct Symptom {
    /// The finding that the diagnosis makes of it.
    pub kind: FindingKind,
    pub xid: Option<u32>,
    /// What follows the GPU's name in a sentence, such as `is down`.
    pub predicate: String,
    pub evidence: String,
}

impl Symptom {
    fn new(kind: FindingKind, predicate: &str, evidence: impl Into<String>) -> Self {
        Self { kind, xid: None, predicate: predicate.to_owned(), evidence: evidence.into() }
    }

    /// A job's own Xid is none, and nor is one that only its message could show to be fatal.
    pub fn of_xid(code: u32, severity: Option<StatedSeverity>, evidence: String) -> Option<Self> {
        let meaning = XidMeaning::of(code, severity);
        let kind = match meaning.class {
            XidClass::Fatal => FindingKind::GpuFatalXid,
            XidClass::Suspect => FindingKind::GpuSuspectXid,
            XidClass::Undecided | XidClass::Job | XidClass::Harmless => return None,
        };
        let predicate = format!("had Xid {code}: {}", meaning.cause);
        Some(Self { kind, xid: Some(code), predicate, evidence })
    }

    /// Returns it with the address of its device.
    pub fn of_log(event: &DriverEvent) -> Option<(Self, &str)> {
        match event {
            DriverEvent::Xid(LoggedXid {
                code,
                message,
                severity,
                pci_address,
                recovery_action,
                ..
            }) => {
                let evidence = format!("the driver logged Xid {code}: \"{message}\"");
                let symptom = match recovery_action {
                    Some(action) if action.is_needed() => Self::needs_recovery(evidence),
                    _ => Self::of_xid(*code, *severity, evidence)?,
                };
                Some((symptom, pci_address))
            }
            DriverEvent::Sxid(LoggedSxid { code, pci_address, line, severity, message }) => {
                let is_fatal = severity
                    .map_or(is_always_fatal_sxid(*code), |stated| stated == StatedSeverity::Fatal);
                let predicate = format!("had the fatal SXid {code}");
                let evidence = format!("the driver logged SXid {code}: \"{message}\"");
                let symptom = Self::new(FindingKind::NvswitchFault, &predicate, evidence);
                (is_fatal && *line == SxidLine::Description).then_some((symptom, pci_address))
            }
            DriverEvent::InitFailed { pci_address, message } => {
                let evidence = format!("the driver logged \"{message}\"");
                let predicate = "could not be started";
                Some((Self::new(FindingKind::GpuMissing, predicate, evidence), pci_address))
            }
            DriverEvent::DriverStarted => None,
        }
    }

    fn needs_recovery(evidence: impl Into<String>) -> Self {
        Self::new(FindingKind::GpuNeedsRecovery, "needs a recovery", evidence)
    }
}

/// What the polls have last said of one GPU. A field is `None` until one has said it.
#[derive(Default)]
struct GpuState {
    down: Option<f64>,
    faulty: Option<f64>,
    uncorrected_errors: Option<f64>,
    remap_failed: Option<f64>,
    stalled_since: Option<Duration>,
}

/// Stores a reading, and returns whether it is above the one before. The first reading never is:
/// what a GPU has at the agent's start happened at a time that is not known, to unknown jobs.
fn has_risen(last: &mut Option<f64>, reading: Option<f64>) -> bool {
    reading.is_some_and(|now| last.replace(now).is_some_and(|before| now > before))
}

/// The key is the GPU's UUID.
#[derive(Default)]
pub struct GpuStates(BTreeMap<String, GpuState>);

impl GpuStates {
    /// Returns what has become worse since the GPU's last poll.
    pub fn changes(&mut self, gpu: &Device) -> Vec<Symptom> {
        let has_room = |uuid: &&String| self.0.len() < MAX_GPUS || self.0.contains_key(*uuid);
        let Some(uuid) = gpu.identity.uuid.as_ref().filter(has_room) else { return Vec::new() };
        let state = self.0.entry(uuid.clone()).or_default();
        let (is_down, is_faulty) = match gpu.condition {
            DeviceCondition::Up => (Some(false), Some(false)),
            DeviceCondition::Faulty => (Some(false), Some(true)),
            DeviceCondition::Lost => (Some(true), None),
            DeviceCondition::Late => return Vec::new(),
            DeviceCondition::Stalled => {
                let since = *state.stalled_since.get_or_insert(gpu.read_at);
                ((gpu.read_at >= since + LONGEST_STALL).then_some(true), None)
            }
        };
        state.stalled_since.take_if(|_| gpu.condition != DeviceCondition::Stalled);

        let mut symptoms = Vec::new();
        if has_risen(&mut state.down, is_down.map(f64::from)) {
            let evidence = match (gpu.condition, &gpu.status) {
                (DeviceCondition::Stalled, _) => "a call to its driver has not returned",
                (_, Some(reason)) => reason,
                (_, None) => "its driver gives no reading of it",
            };
            symptoms.push(Symptom::new(FindingKind::GpuDown, "is down", evidence));
        }
        let errors = gpu.figures.get(Figure::UncorrectedErrors);
        if has_risen(&mut state.uncorrected_errors, errors) {
            symptoms.push(Symptom::new(
                FindingKind::GpuUncorrectedEcc,
                "had a memory error that ECC could not correct",
                format!(
                    "NVML's count of uncorrected errors rose to {}",
                    errors.unwrap_or_default()
                ),
            ));
        }
        if has_risen(&mut state.remap_failed, gpu.figures.get(Figure::RemapFailed)) {
            symptoms.push(Symptom::new(
                FindingKind::GpuRowRemapFailed,
                "could not replace a faulty row of its memory",
                "NVML says that a row remapping has failed",
            ));
        }
        if has_risen(&mut state.faulty, is_faulty.map(f64::from)) {
            let action = gpu.recovery_action.filter(|action| action.is_needed());
            symptoms.push(Symptom::needs_recovery(action.map_or_else(
                || "NVML says that it needs a reset".to_owned(),
                |action| format!("NVML asks for the action {}", action.name()),
            )));
        }
        symptoms
    }
}
