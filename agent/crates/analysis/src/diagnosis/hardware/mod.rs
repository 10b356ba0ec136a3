//! Judges the GPUs, NVSwitches and NPUs. docs/concepts/hardware.md has the rules.

mod availability;
mod heat;
mod job_xids;
mod memory;
mod nvlink;
mod pcie;
mod subjects;
mod xids;

use std::collections::BTreeMap;

use warpwatch_model::device::DeviceClass;
use warpwatch_model::finding::Finding;
use warpwatch_model::snapshot::Snapshot;

use self::heat::ThrottleHistory;
use self::job_xids::JobXidRule;
use self::nvlink::NvLinkHistory;
use self::pcie::PcieHistory;

const MAX_GPUS: usize = 256;

/// What the rules remember about one GPU. It outlasts a pause, since a link that does not come back
/// from a reset is a fault.
#[derive(Default)]
struct GpuHistory {
    throttle: ThrottleHistory,
    nvlinks: NvLinkHistory,
    pcie: PcieHistory,
}

#[derive(Default)]
pub struct HardwareRules {
    /// The key is the GPU's UUID.
    histories: BTreeMap<String, GpuHistory>,
    job_xids: JobXidRule,
}

impl HardwareRules {
    pub fn findings(&mut self, snapshot: &Snapshot) -> Vec<Finding> {
        let now = snapshot.taken_at;
        let mut findings = availability::findings(snapshot);
        findings.extend(xids::findings(snapshot));
        findings.extend(self.job_xids.findings(&snapshot.faults));

        let gpus = || snapshot.devices_of(DeviceClass::Gpu);
        if self.histories.len() > MAX_GPUS {
            self.histories
                .retain(|uuid, _| gpus().any(|gpu| gpu.identity.uuid.as_ref() == Some(uuid)));
        }
        for gpu in gpus() {
            let mut unnamed = GpuHistory::default();
            let history = match &gpu.identity.uuid {
                Some(uuid) => self.histories.entry(uuid.clone()).or_default(),
                None => &mut unnamed,
            };
            findings.extend(memory::findings(gpu, now));
            findings.extend(heat::overheating(gpu, now));
            findings.extend(history.throttle.judge(gpu, now));
            findings.extend(history.nvlinks.judge_state(gpu, gpus(), now));
            findings.extend(history.nvlinks.judge_recoveries(gpu, now));
            findings.extend(history.pcie.judge(gpu, now));
        }
        findings
    }
}
