//! The signs of one fault, and the device that they are about.

use std::time::Duration;

use warpwatch_model::finding::FindingKind;

use super::polls::RecentPolls;
use super::symptoms::Symptom;

/// The signs of one fault come within this time of each other.
pub const SAME_FAULT: Duration = Duration::from_secs(30);
pub const MAX_SYMPTOMS: usize = 8;

/// NVML knows a GPU by its UUID, and the log by its address.
#[derive(Clone)]
pub struct FaultyDevice {
    pub uuid: Option<String>,
    pub pci_address: Option<String>,
}

impl FaultyDevice {
    pub fn is(&self, uuid: &Option<String>, pci_address: &Option<String>) -> bool {
        (uuid.is_some() && *uuid == self.uuid)
            || (pci_address.is_some() && *pci_address == self.pci_address)
    }

    /// Takes the rest of its name from NVML. A GPU that was put in later has the last word.
    pub fn complete(&mut self, polls: &RecentPolls) {
        let mut identities = polls.iter().rev().map(|gpu| &gpu.identity);
        if let Some(known) = identities.find(|one| self.is(&one.uuid, &one.pci_address)) {
            self.uuid.clone_from(&known.uuid);
            self.pci_address = known.pci_address.clone().or(self.pci_address.take());
        }
    }

    pub fn summary(&self, symptom: &Symptom, polls: &RecentPolls) -> String {
        let title = match (&self.uuid, &self.pci_address) {
            (Some(uuid), _) => polls.title(uuid),
            (None, Some(address)) if symptom.kind == FindingKind::NvswitchFault => {
                format!("the NVSwitch at {address}")
            }
            (None, Some(address)) => format!("the GPU at {address}"),
            (None, None) => "a GPU".to_owned(),
        };
        format!("{title} {}", symptom.predicate)
    }
}

pub struct GatheredFault {
    pub device: FaultyDevice,
    /// The one that says most comes first.
    pub symptoms: Vec<Symptom>,
    pub unix_time: Duration,
    /// When it was first reported, on the monotonic clock. That is `None` before the agent's start.
    pub reported_at: Option<Duration>,
    pub noted_at: Duration,
}
