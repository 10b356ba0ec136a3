//! Reads the GPUs through NVML. Runs only in the poller process.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};

use super::reading::{Answer, Gpu, Question, Resident};
use crate::source::Status;
use crate::text;

const MAX_GPUS: u32 = 256;
const MAX_PROCESSES_PER_GPU: usize = 8192;
/// Above this a temperature is a sentinel or noise.
const MAX_CELSIUS: u32 = 250;
/// How far back the first poll looks for utilization samples, in microseconds.
const FIRST_WINDOW_US: u64 = 1_000_000;

pub fn open(library: &Path) -> Result<Nvml, Status> {
    Nvml::builder().lib_path(library.as_os_str()).init().map_err(|error| explain(&error))
}

fn explain(error: &NvmlError) -> Status {
    match error {
        NvmlError::LibloadingError(cause) => {
            let cause = std::error::Error::source(cause).unwrap_or(cause);
            Status::failed("library_unusable", format!("cannot load NVML: {cause}"))
        }
        NvmlError::FailedToLoadSymbol(cause) => {
            Status::failed("library_unusable", format!("the library is not NVML: {cause}"))
        }
        NvmlError::DriverNotLoaded => {
            Status::failed("driver_not_loaded", "the NVIDIA driver is not loaded; waiting for it")
        }
        NvmlError::LibRmVersionMismatch => Status::failed(
            "version_mismatch",
            "NVML and the loaded driver differ in version; reload the driver or reboot",
        ),
        NvmlError::NoPermission => {
            Status::failed("no_permission", "the agent may not open /dev/nvidia*; give it access")
        }
        other => Status::failed(
            "unreachable",
            format!(
                "the agent cannot reach NVML ({other}), which says nothing about the GPUs; in a \
                 container, check that it can still open /dev/nvidia*"
            ),
        ),
    }
}

pub struct Reader<'a> {
    nvml: &'a Nvml,
    driver_version: Option<String>,
    /// What does not change about each GPU. It still names a GPU that has stopped answering.
    identities: BTreeMap<u32, Gpu>,
    /// For each GPU, the time after which utilization samples are new.
    samples_after: BTreeMap<u32, u64>,
}

impl<'a> Reader<'a> {
    pub fn new(nvml: &'a Nvml) -> Self {
        let driver_version = nvml.sys_driver_version().ok().map(as_label);
        Self { nvml, driver_version, identities: BTreeMap::new(), samples_after: BTreeMap::new() }
    }

    pub fn read(&mut self, question: Question) -> Answer {
        let count = self.nvml.device_count().map_err(|error| explain(&error))?;
        Ok((0..count.min(MAX_GPUS)).map(|index| self.read_gpu(index, question)).collect())
    }

    fn read_gpu(&mut self, index: u32, question: Question) -> Gpu {
        let nvml = self.nvml;
        let found =
            nvml.device_by_index(index).and_then(|device| Ok((as_label(device.uuid()?), device)));
        let Ok((uuid, device)) = found else {
            return self.identities.get(&index).cloned().unwrap_or(Gpu { index, ..Gpu::default() });
        };
        if self.identities.get(&index).is_none_or(|known| known.uuid.as_ref() != Some(&uuid)) {
            self.identities.insert(index, self.identify(index, uuid, &device));
        }
        let identity = self.identities.get(&index).cloned().unwrap_or_default();

        let mut calls = Calls::default();
        let mut gpu = Gpu { processes: residents(&device, &mut calls), ..identity.clone() };
        if question == Question::Everything {
            read_figures(&device, &mut gpu, &mut calls);
            self.add_utilization(&device, &mut gpu);
        }
        if calls.show_gpu_down() { identity } else { Gpu { up: true, ..gpu } }
    }

    fn identify(&self, index: u32, uuid: String, device: &Device) -> Gpu {
        Gpu {
            index,
            uuid: Some(uuid),
            model: device.name().ok().map(as_label),
            driver_version: self.driver_version.clone(),
            pci_address: (device.pci_info().ok())
                .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)),
            minor: device.minor_number().ok(),
            ..Gpu::default()
        }
    }

    fn add_utilization(&mut self, device: &Device, gpu: &mut Gpu) {
        let Some(residents) = gpu.processes.as_mut().filter(|list| !list.is_empty()) else {
            self.samples_after.remove(&gpu.index);
            return;
        };
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let after = self.samples_after.insert(gpu.index, now);
        // NVML lists only processes that did something, so "not found" means that all were idle.
        let samples = match device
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
                Some(latest) => ratio(latest.sm_util),
                None => (own.count() == 0).then_some(0.0),
            };
        }
    }
}

/// What one GPU's calls in one poll say about the GPU itself.
#[derive(Default)]
struct Calls {
    lost: bool,
    failed: bool,
    answered: bool,
}

impl Calls {
    fn value<T>(&mut self, result: Result<T, NvmlError>) -> Option<T> {
        match &result {
            Ok(_) => self.answered = true,
            Err(NvmlError::GpuLost | NvmlError::ResetRequired) => self.lost = true,
            Err(error) if is_missing(error) => {}
            Err(NvmlError::NotSupported | NvmlError::NoPermission) => {}
            Err(_) => self.failed = true,
        }
        result.ok()
    }

    fn show_gpu_down(&self) -> bool {
        self.lost || (self.failed && !self.answered)
    }
}

fn is_missing(error: &NvmlError) -> bool {
    matches!(error, NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound)
}

fn read_figures(device: &Device, gpu: &mut Gpu, calls: &mut Calls) {
    let celsius = calls.value(device.temperature(TemperatureSensor::Gpu));
    gpu.temperature_celsius = celsius.filter(|celsius| *celsius <= MAX_CELSIUS).map(f64::from);
    gpu.utilization = calls.value(device.utilization_rates()).and_then(|rates| ratio(rates.gpu));
    let milliwatts = calls.value(device.power_usage()).filter(|milliwatts| *milliwatts != u32::MAX);
    gpu.power_watts = milliwatts.map(|milliwatts| f64::from(milliwatts) / 1000.0);
    let memory = calls.value(device.memory_info());
    if let Some(memory) = memory.filter(|memory| (1..u64::MAX).contains(&memory.total)) {
        gpu.memory_total_bytes = Some(memory.total);
        gpu.memory_used_bytes = Some(memory.used).filter(|used| *used <= memory.total);
    }
}

/// Compute and graphics processes, each once.
fn residents(device: &Device, calls: &mut Calls) -> Option<Vec<Resident>> {
    type List = Result<Vec<ProcessInfo>, NvmlError>;
    // Some drivers lack the `_v3` calls.
    let or_older = |list: List, older: &dyn Fn() -> List| match list {
        Err(error) if is_missing(&error) => older(),
        list => list,
    };
    let compute =
        or_older(device.running_compute_processes(), &|| device.running_compute_processes_v2());
    let compute = calls.value(compute)?;
    let graphics =
        or_older(device.running_graphics_processes(), &|| device.running_graphics_processes_v2());

    let mut by_pid = BTreeMap::new();
    for process in
        compute.into_iter().chain(graphics.unwrap_or_default()).take(MAX_PROCESSES_PER_GPU)
    {
        let memory_bytes = match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        };
        by_pid.entry(process.pid).or_insert(Resident {
            pid: process.pid,
            memory_bytes,
            ..Resident::default()
        });
    }
    Some(by_pid.into_values().collect())
}

fn ratio(percent: u32) -> Option<f64> {
    (percent <= 100).then(|| f64::from(percent) / 100.0)
}

fn as_label(text: String) -> String {
    text::label(text.as_bytes())
}
