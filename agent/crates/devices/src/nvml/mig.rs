//! The MIG devices of a GPU.

use nvml_wrapper::Device;
use warpwatch_model::device::MigInstance;

use super::calls::{Calls, as_label};
use super::{raw, sensors};

const MAX_INSTANCES: u32 = 64;

pub fn find<'nvml>(gpu: &Device<'nvml>) -> Vec<(Device<'nvml>, MigInstance)> {
    let places = 0..gpu.mig_device_count().unwrap_or(0).min(MAX_INSTANCES);
    let describe = |handle: Device<'nvml>| {
        let name = as_label(handle.name());
        let instance = MigInstance {
            uuid: as_label(handle.uuid()),
            // Such as "NVIDIA H100 80GB HBM3 MIG 1g.10gb".
            profile: name.and_then(|name| Some(name.rsplit_once("MIG ")?.1.to_owned())),
            gpu_instance: raw::gpu_instance(&handle).ok(),
            compute_instance: raw::compute_instance(&handle).ok(),
            ..MigInstance::default()
        };
        (handle, instance)
    };
    places.filter_map(|place| gpu.mig_device_by_index(place).ok()).map(describe).collect()
}

/// Compute instances share their GPU instance's memory, which must not add up twice.
pub fn read_memory(handles: &[Device], instances: &mut [MigInstance]) {
    let mut seen = Vec::new();
    for (handle, instance) in handles.iter().zip(instances) {
        if instance.gpu_instance.is_none() || !seen.contains(&instance.gpu_instance) {
            seen.push(instance.gpu_instance);
            sensors::memory(handle, &mut instance.figures, &mut Calls::default());
        }
    }
}
