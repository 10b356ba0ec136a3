//! The processes on a GPU.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use warpwatch_model::device::{DeviceProcess, MAX_MEMORY_BYTES, MigInstance};

use super::calls::Calls;
use super::raw::{self, List, Listed};

/// How far back the first poll looks for utilization samples, in microseconds.
const FIRST_WINDOW_US: u64 = 1_000_000;

/// Compute, graphics and MPS processes, each once for each MIG device that it is on.
pub fn list(
    gpu: &Device,
    handles: &[Device],
    instances: &mut [MigInstance],
    calls: &mut Calls,
) -> Option<Vec<DeviceProcess>> {
    let mut found = BTreeMap::new();
    // Only with privileges does the whole GPU's list cover its instances.
    let whole = lists(gpu, calls);
    let is_whole = whole.is_some();
    for (list, process) in whole.into_iter().flatten() {
        let ids = (Some(process.gpu_instance), Some(process.compute_instance));
        let place = instances.iter().position(|it| (it.gpu_instance, it.compute_instance) == ids);
        add(&mut found, list, &process, place);
    }
    for (place, (handle, instance)) in handles.iter().zip(&mut *instances).enumerate() {
        let own = lists(handle, &mut Calls::default());
        instance.has_process_list = is_whole || own.is_some();
        for (list, process) in own.into_iter().flatten() {
            found.remove(&(process.pid, None));
            add(&mut found, list, &process, Some(place));
        }
    }
    let is_known = is_whole || instances.iter().any(|instance| instance.has_process_list);
    is_known.then(|| found.into_values().collect())
}

fn lists(device: &Device, calls: &mut Calls) -> Option<Vec<(List, Listed)>> {
    let compute = calls.value(raw::processes(device, List::Compute))?;
    let others = [List::Graphics, List::Mps]
        .map(|list| (list, raw::processes(device, list).unwrap_or_default()));
    let all = [(List::Compute, compute)].into_iter().chain(others);
    Some(all.flat_map(|(list, all)| all.into_iter().map(move |process| (list, process))).collect())
}

fn add(
    found: &mut BTreeMap<(u32, Option<usize>), DeviceProcess>,
    list: List,
    process: &Listed,
    instance: Option<usize>,
) {
    let blank = DeviceProcess { pid: process.pid, instance, ..DeviceProcess::default() };
    let resident = found.entry((process.pid, instance)).or_insert(blank);
    let bytes = Some(process.memory_bytes).filter(|bytes| *bytes < MAX_MEMORY_BYTES);
    resident.memory_bytes = resident.memory_bytes.max(bytes);
    resident.is_mps_client |= list == List::Mps;
}

#[derive(Default)]
pub struct Sampler {
    /// The time after which utilization samples are new.
    after_us: Option<u64>,
}

impl Sampler {
    pub fn add_utilization(&mut self, gpu: &Device, residents: Option<&mut [DeviceProcess]>) {
        let after = self.after_us.take();
        let Some(residents) = residents.filter(|list| !list.is_empty()) else { return };
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        self.after_us = Some(now);
        // NVML lists only processes that did something, so "not found" means that all were idle.
        let samples = match gpu
            .process_utilization_stats(after.unwrap_or(now.saturating_sub(FIRST_WINDOW_US)))
        {
            Ok(samples) => samples,
            Err(NvmlError::NotFound) => Vec::new(),
            Err(_) => return,
        };
        for resident in residents {
            let own = samples.iter().filter(|sample| sample.pid == resident.pid);
            let valid = own.clone().filter(|sample| sample.sm_util <= 100);
            resident.utilization = match valid.max_by_key(|sample| sample.timestamp) {
                Some(latest) => Some(f64::from(latest.sm_util) / 100.0),
                // An MPS client's work is sampled as its server's.
                None => (own.count() == 0 && !resident.is_mps_client).then_some(0.0),
            };
        }
    }
}
