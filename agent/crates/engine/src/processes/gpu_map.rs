//! Works out which GPU each of a process's device ordinals is. The most trusted evidence is what the
//! driver told the process. Next is NVML's list of processes, where it leaves no doubt, and last is
//! the process's environment, where that list agrees with it. Any other device stays unknown.

use warpwatch_model::process::{GpuVisibility, ProcfsId};

use crate::classified_call::Ordinal;
use crate::devices::gpu_registry::{GpuId, GpuRegistry, InstalledGpu};
use crate::driver::contexts::ContextTable;

#[derive(Default)]
pub struct GpuMap {
    /// Each ordinal whose GPU is known, with that GPU.
    resolved: Vec<(u8, GpuId)>,
    /// The one GPU that NVML lists the process on. It stays when NVML no longer lists it at all.
    listed: GpuId,
    is_listed_on_several: bool,
    /// What the process's environment and /dev say about its numbering of GPUs.
    pub visibility: Option<GpuVisibility>,
    /// Whether the read that gives `visibility` is still under way.
    pub awaits_visibility: bool,
}

impl GpuMap {
    #[inline]
    pub fn gpu(&self, device: Ordinal, contexts: &ContextTable) -> GpuId {
        if let Some(gpu) = device.and_then(|device| self.resolved(device)) {
            return Some(gpu);
        }
        if !contexts.may_be_on_one_device() || self.is_listed_on_several {
            return None;
        }
        self.listed
    }

    #[inline]
    pub fn resolved(&self, device: u8) -> GpuId {
        self.resolved.iter().find(|(known, _)| *known == device)?.1
    }

    fn unresolved(&self, contexts: &ContextTable) -> Vec<u8> {
        contexts.used_devices().filter(|device| self.resolved(*device).is_none()).collect()
    }

    /// Whether a poll of NVML could add anything.
    pub fn has_unresolved_devices(&self, contexts: &ContextTable) -> bool {
        match contexts.used_devices().next() {
            Some(_) => !self.unresolved(contexts).is_empty(),
            None => self.listed.is_none() && !self.is_listed_on_several,
        }
    }

    fn resolve(&mut self, device: u8, gpu: GpuId) {
        if gpu.is_some() {
            self.resolved.retain(|(known, _)| *known != device);
            self.resolved.push((device, gpu));
        }
    }

    /// Weighs all the evidence that there is now.
    pub fn update(
        &mut self,
        process: ProcfsId,
        contexts: &mut ContextTable,
        gpus: &mut GpuRegistry,
    ) {
        for (device, uuid) in std::mem::take(&mut contexts.uuids) {
            self.resolve(device, gpus.with_uuid(uuid));
        }
        let listing = gpus.listing(process);
        if !listing.is_empty() {
            self.is_listed_on_several = listing.len() > 1;
            self.listed = listing[0].filter(|_| listing.len() == 1);
        }

        // A listing from before the newest context says nothing about that context's device.
        let is_current =
            gpus.was_polled_since(contexts.newest_device_at) && !contexts.has_missed_a_context;
        let unresolved = self.unresolved(contexts);
        let is_unclaimed = |gpu: &GpuId| self.resolved.iter().all(|(_, claimed)| claimed != gpu);
        let unclaimed: Vec<_> = listing.iter().copied().filter(is_unclaimed).collect();
        if is_current && let ([device], [gpu]) = (&unresolved[..], &unclaimed[..]) {
            self.resolve(*device, *gpu);
            return;
        }

        let Some(visibility) = self.visibility.as_ref().filter(|_| !unresolved.is_empty()) else {
            return;
        };
        let reachable = reachable_gpus(visibility, gpus.installed());
        let predicted = match reachable[..] {
            // No variable can make a container's only GPU another.
            [only] if visibility.minors.is_some() && unresolved == [0] => {
                self.resolve(0, only.id);
                return;
            }
            _ => visible_gpus(visibility, &reachable),
        };
        // A process can change its variables after exec, and /proc does not show that.
        let prediction = |device: u8| predicted.get(usize::from(device)).copied().flatten();
        let prediction_holds = |device| match self.resolved(device) {
            Some(known) => prediction(device) == Some(known),
            None => prediction(device).is_some() && unclaimed.contains(&prediction(device)),
        };
        if is_current
            && unclaimed.len() == unresolved.len()
            && contexts.used_devices().all(prediction_holds)
        {
            unresolved.into_iter().for_each(|device| self.resolve(device, prediction(device)));
        }
    }
}

/// The GPUs that the process has device nodes for, in PCI order.
fn reachable_gpus<'a>(
    visibility: &GpuVisibility,
    installed: &'a [InstalledGpu],
) -> Vec<&'a InstalledGpu> {
    let has_node = |gpu: &&InstalledGpu| match (&visibility.minors, gpu.minor) {
        (Some(minors), Some(minor)) => minors.contains(&minor),
        _ => true,
    };
    let mut reachable: Vec<_> = installed.iter().filter(has_node).collect();
    reachable.sort_by_key(|gpu| &gpu.pci_address);
    reachable
}

/// What each ordinal stands for under `CUDA_VISIBLE_DEVICES`.
fn visible_gpus(visibility: &GpuVisibility, reachable: &[&InstalledGpu]) -> Vec<GpuId> {
    // CUDA puts the fastest first, which is PCI order only among equals.
    let is_in_pci_order =
        visibility.pci_order || reachable.iter().all(|gpu| gpu.model == reachable[0].model);
    let by_position = |gpu: &&InstalledGpu| gpu.id.filter(|_| is_in_pci_order);
    let Some(list) = &visibility.visible_devices else {
        return reachable.iter().map(by_position).collect();
    };
    // The first entry that names nothing ends the list.
    let entries = list.split(',').map(str::trim).map_while(|entry| match entry.parse::<usize>() {
        Ok(position) => reachable.get(position).map(by_position),
        Err(_) if entry.starts_with("MIG-") => Some(None),
        Err(_) => {
            let mut named = reachable
                .iter()
                .filter(|gpu| entry.starts_with("GPU-") && gpu.uuid.starts_with(entry));
            named.next().filter(|_| named.next().is_none()).map(|gpu| gpu.id)
        }
    });
    entries.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four GPUs, A to D in PCI order, with the minors 2, 3, 0 and 1.
    fn visible(
        list: Option<&str>,
        models: &str,
        pci_order: bool,
        minors: Option<&[u32]>,
    ) -> String {
        let gpu = |(index, model): (u8, char)| InstalledGpu {
            id: Some(index),
            uuid: format!("GPU-a{index}f").into(),
            minor: Some((u32::from(index) + 2) % 4),
            pci_address: Some(format!("0000:{index}0:00.0")),
            model: Some(model.to_string()),
        };
        let installed: Vec<_> =
            (0..4).zip(models.chars()).map(gpu).collect::<Vec<_>>().into_iter().rev().collect();
        let visibility = GpuVisibility {
            visible_devices: list.map(str::to_owned),
            pci_order,
            minors: minors.map(Vec::from),
        };
        let gpus = visible_gpus(&visibility, &reachable_gpus(&visibility, &installed));
        gpus.into_iter().map(|gpu| gpu.map_or('?', |index| char::from(b'A' + index))).collect()
    }

    #[test]
    fn visible_device_lists_have_many_forms() {
        for (list, expected) in [
            ("2,0", "CA"),
            ("1,9,0", "B"),
            ("GPU-a3, 0", "DA"),
            ("GPU-a", ""),
            ("", ""),
            ("-1", ""),
            ("MIG-1", "?"),
        ] {
            assert_eq!(visible(Some(list), "xxxx", false, None), expected, "{list}");
        }
        assert_eq!(visible(None, "xxxx", false, None), "ABCD");
    }

    #[test]
    fn mixed_models_have_no_known_order_unless_it_is_asked_for() {
        assert_eq!(visible(Some("2,GPU-a1"), "xxyy", false, None), "?B");
        assert_eq!(visible(Some("2,GPU-a1"), "xxyy", true, None), "CB");
    }

    #[test]
    fn a_container_numbers_the_gpus_whose_minors_it_has() {
        assert_eq!(visible(None, "xxxx", false, Some(&[0])), "C");
        assert_eq!(visible(Some("1"), "xxxx", false, Some(&[0, 3])), "C");
    }
}
