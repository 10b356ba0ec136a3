//! Matches the device ids that the kubelet has given to containers with the GPUs.

use std::collections::BTreeMap;

use warpwatch_model::snapshot::AssignedDevice;
use warpwatch_model::workload::DeviceAssignment;

use super::gpu_registry::GpuRegistry;

/// Gives how many devices, or shares of one, each container has of each GPU.
pub fn assigned_devices(
    assignments: &[DeviceAssignment],
    gpus: &GpuRegistry,
) -> BTreeMap<AssignedDevice, u64> {
    let mut counts = BTreeMap::new();
    for DeviceAssignment { workload, resource, device_id } in assignments {
        // A share is GPU-…::2, or on GKE nvidia0/vgpu2.
        let id = device_id.split([':', '/']).next().unwrap_or_default();
        let minor = id.strip_prefix("nvidia").and_then(|minor| minor.parse().ok());
        let uuid = match id.strip_prefix("MIG-").unwrap_or(id) {
            // Drivers before 470 name an instance MIG-GPU-…/1/0.
            whole if whole.starts_with("GPU-") => Some(whole.to_owned()),
            _ => {
                let gpu = match minor {
                    Some(minor) => gpus.with_minor(minor),
                    None => gpus.with_mig_device(id),
                };
                gpus.uuid(gpu).map(|uuid| uuid.to_string())
            }
        };
        let mig_uuid = id.starts_with("MIG-").then(|| device_id.split("::").take(1).collect());
        let assigned = AssignedDevice {
            workload: workload.clone(),
            resource: resource.clone(),
            uuid,
            mig_uuid,
        };
        *counts.entry(assigned).or_default() += 1;
    }
    counts
}
