//! The MIG devices of a GPU: the partitions that Multi-Instance GPU mode splits it into.

use nvml_wrapper::Device;
use warpwatch_model::device::MigInstance;

use super::errors::{CallResults, as_label};
use super::{raw, sensors};

const MAX_INSTANCES: u32 = 64;

/// Returns the NVML handle and the description of each MIG device.
pub fn list<'nvml>(gpu: &Device<'nvml>) -> Vec<(Device<'nvml>, MigInstance)> {
    let indexes = 0..gpu.mig_device_count().unwrap_or(0).min(MAX_INSTANCES);
    let describe = |handle: Device<'nvml>| {
        let name = as_label(handle.name());
        let instance = MigInstance {
            uuid: as_label(handle.uuid()),
            // The profile is the end of a name such as "NVIDIA H100 80GB HBM3 MIG 1g.10gb".
            profile: name.and_then(|name| Some(name.rsplit_once("MIG ")?.1.to_owned())),
            gpu_instance: raw::gpu_instance(&handle).ok(),
            compute_instance: raw::compute_instance(&handle).ok(),
            ..MigInstance::default()
        };
        (handle, instance)
    };
    indexes.filter_map(|index| gpu.mig_device_by_index(index).ok()).map(describe).collect()
}

/// Compute instances share their GPU instance's memory, which must not add up twice.
pub fn read_memory(handles: &[Device], instances: &mut [MigInstance]) {
    let mut seen = Vec::new();
    for (handle, instance) in handles.iter().zip(instances) {
        if instance.gpu_instance.is_none() || !seen.contains(&instance.gpu_instance) {
            seen.push(instance.gpu_instance);
            sensors::read_memory(handle, &mut instance.figures, &mut CallResults::default());
        }
    }
}
