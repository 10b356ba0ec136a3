//! Matches the device ids that the kubelet has given to containers with the GPUs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::devices::Devices;
use crate::host::Workload;
use crate::host::pod_resources::Assignment;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holding {
    pub workload: Arc<Workload>,
    pub resource: String,
    pub uuid: Option<String>,
    pub mig_uuid: Option<String>,
}

/// Each with the number of devices or shares in it.
pub fn holdings(assignments: &[Assignment], devices: &Devices) -> BTreeMap<Holding, u64> {
    let mut holdings = BTreeMap::new();
    for Assignment { workload, resource, device_id } in assignments {
        // A share is GPU-…::2, or on GKE nvidia0/vgpu2.
        let id = device_id.split([':', '/']).next().unwrap_or_default();
        let minor = id.strip_prefix("nvidia").and_then(|minor| minor.parse().ok());
        let uuid = match id.strip_prefix("MIG-").unwrap_or(id) {
            // Drivers before 470 name an instance MIG-GPU-…/1/0.
            whole if whole.starts_with("GPU-") => Some(whole.to_owned()),
            _ => (minor
                .map_or_else(|| devices.with_instance(id), |minor| devices.with_minor(minor)))
            .and_then(|gpu| Some(devices.uuid(Some(gpu))?.to_string())),
        };
        let mig_uuid = id.starts_with("MIG-").then(|| device_id.split("::").take(1).collect());
        let holding =
            Holding { workload: workload.clone(), resource: resource.clone(), uuid, mig_uuid };
        *holdings.entry(holding).or_default() += 1;
    }
    holdings
}
