//! Remembers the GPUs of earlier polls. A new poller process cannot name a GPU that it has never
//! reached, and NVML may stop listing a GPU that has failed.

use std::collections::HashSet;

use warpwatch_model::device::{Device, DeviceCondition, DeviceIdentity};

#[derive(Default)]
pub struct KnownGpus {
    /// The GPUs of the previous poll, in its order.
    identities: Vec<DeviceIdentity>,
    /// Whether the next poll may lack GPUs without those counting as lost.
    expects_removals: bool,
}

impl KnownGpus {
    /// An operator may remove GPUs on purpose while the agent is paused.
    pub fn allow_gpus_to_disappear(&mut self) {
        self.expects_removals = true;
    }

    /// Completes a poll's list from what was known before, and then remembers that list.
    pub fn reconcile(&mut self, gpus: &mut Vec<Device>) {
        drop_repeats(gpus);
        // If the count has changed, indexes have moved, and a position no longer identifies a GPU.
        if gpus.len() == self.identities.len() {
            self.name_unidentified(gpus);
        }
        if !self.expects_removals {
            gpus.extend(self.missing_from(gpus));
        }
        self.expects_removals = false;
        self.identities = gpus.iter().map(|gpu| gpu.identity.clone()).collect();
    }

    fn name_unidentified(&self, gpus: &mut [Device]) {
        let listed_uuids: Vec<_> = gpus.iter().map(|gpu| gpu.identity.uuid.clone()).collect();
        for (gpu, known) in gpus.iter_mut().zip(&self.identities) {
            if gpu.identity.uuid.is_none() && !listed_uuids.contains(&known.uuid) {
                gpu.identity = known.clone();
            }
        }
    }

    /// Returns the known GPUs that are not listed, as lost: at most as many as the list has lost.
    fn missing_from(&self, gpus: &[Device]) -> Vec<Device> {
        let is_missing = |known: &&DeviceIdentity| {
            known.uuid.is_some() && gpus.iter().all(|gpu| gpu.identity.uuid != known.uuid)
        };
        self.identities
            .iter()
            .filter(is_missing)
            .take(self.identities.len().saturating_sub(gpus.len()))
            .map(|known| Device::without_readings(known.clone(), DeviceCondition::Lost))
            .collect()
    }
}

/// If a GPU vanishes during a poll, the next one moves down and is listed at its old index too: as
/// lost, or as it was before the move. That entry would hide that the list has become shorter.
fn drop_repeats(gpus: &mut Vec<Device>) {
    let is_lost = |gpu: &Device| gpu.condition == DeviceCondition::Lost;
    let others = gpus.iter().filter(|gpu| !is_lost(gpu));
    let present: Vec<_> = others.filter_map(|gpu| gpu.identity.uuid.clone()).collect();
    let mut listed = HashSet::new();
    gpus.retain(|gpu| {
        let Some(uuid) = &gpu.identity.uuid else { return true };
        !(is_lost(gpu) && present.contains(uuid))
            && listed.insert((uuid.clone(), gpu.identity.pci_address.clone()))
    });
}

#[cfg(test)]
mod tests {
    use DeviceCondition::{Late, Lost, Up};

    use super::*;

    #[test]
    fn a_gpu_that_vanishes_during_a_poll_is_remembered() {
        let gpu = |index, uuid: &str, condition| {
            let identity =
                DeviceIdentity { index, uuid: Some(uuid.to_owned()), ..Default::default() };
            Device::without_readings(identity, condition)
        };
        for at_its_old_index in [Lost, Up, Late] {
            let mut known = KnownGpus::default();
            known.reconcile(&mut vec![gpu(0, "a", Up), gpu(1, "b", Up)]);
            let during = vec![gpu(0, "b", Up), gpu(1, "b", at_its_old_index)];
            for mut gpus in [during, vec![gpu(0, "b", Up)]] {
                known.reconcile(&mut gpus);
                let seen = gpus.iter().map(|gpu| (gpu.identity.uuid.as_deref(), gpu.condition));
                assert_eq!(Vec::from_iter(seen), [(Some("b"), Up), (Some("a"), Lost)]);
            }
        }
    }
}
