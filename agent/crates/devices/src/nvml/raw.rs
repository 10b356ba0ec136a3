//! The NVML calls that nvml-wrapper lacks, or makes without room for a driver's mistakes.
#![expect(unsafe_code, reason = "NVML is a C library")]

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, EventSet, Nvml};
use nvml_wrapper_sys::bindings as c;

use super::calls::{Outcome, or_if_missing};
use super::worker::note_return;

const MAX_PROCESSES: u32 = 8192;
const MAX_PID: u32 = 1 << 22;

/// Calls a function of a device, whose handle is the first argument.
macro_rules! call {
    ($device:expr, $function:ident $(, $argument:expr)*) => {
        nvml_sym($device.nvml().lib().$function.as_ref()).and_then(|function| {
            // SAFETY: the bindings give the signature, the handle is NVML's own, and each pointer
            // is to a live value of its type or to as many as the count beside it says.
            let code = unsafe { function($device.handle() $(, $argument)*) };
            note_return();
            nvml_try(code)
        })
    };
}

/// Calls a function whose other arguments are all outputs.
macro_rules! outputs {
    ($device:expr, $function:ident, $($output:ident),+) => {{
        $(let mut $output = 0;)+
        call!($device, $function $(, &raw mut $output)+).map(|()| [$($output),+])
    }};
}

/// # Safety
/// `T` is one of NVML's plain structs, of which all zeros is a valid value.
unsafe fn blank<T>() -> T {
    // SAFETY: as the caller promises.
    unsafe { std::mem::zeroed() }
}

/// Drivers from 535 on say "event" where older ones say "throttle".
pub fn clock_event_reasons(device: &Device) -> Outcome<u64> {
    let newer = outputs!(device, nvmlDeviceGetCurrentClocksEventReasons, mask);
    or_if_missing(newer, || outputs!(device, nvmlDeviceGetCurrentClocksThrottleReasons, mask))
        .map(|[mask]| mask)
}

pub fn remapped_rows(device: &Device) -> Outcome<[u32; 4]> {
    outputs!(device, nvmlDeviceGetRemappedRows, correctable, uncorrectable, pending, failed)
}

pub fn fan_percent(device: &Device) -> Outcome<u32> {
    outputs!(device, nvmlDeviceGetFanSpeed, percent).map(|[percent]| percent)
}

pub fn gpu_instance(device: &Device) -> Outcome<u32> {
    outputs!(device, nvmlDeviceGetGpuInstanceId, id).map(|[id]| id)
}

pub fn compute_instance(device: &Device) -> Outcome<u32> {
    outputs!(device, nvmlDeviceGetComputeInstanceId, id).map(|[id]| id)
}

/// The successor of the plain call, which NVML 13 deprecates.
pub fn versioned_temperature(device: &Device) -> Outcome<i32> {
    let version = size_of::<c::nvmlTemperature_t>() as u32 | 1 << 24;
    let mut reading = c::nvmlTemperature_t { version, sensorType: 0, temperature: 0 };
    call!(device, nvmlDeviceGetTemperatureV, &raw mut reading).map(|()| reading.temperature)
}

/// For drivers before 510. Here `used` includes what is reserved.
pub fn first_memory_info(device: &Device) -> Outcome<c::nvmlMemory_t> {
    let mut memory = c::nvmlMemory_t { total: 0, free: 0, used: 0 };
    call!(device, nvmlDeviceGetMemoryInfo, &raw mut memory).map(|()| memory)
}

/// `None` for a GPU that needs no licence.
pub fn is_licensed(device: &Device) -> Outcome<Option<bool>> {
    // SAFETY: it holds only integers.
    let mut licences: c::nvmlGridLicensableFeatures_t = unsafe { blank() };
    call!(device, nvmlDeviceGetGridLicensableFeatures_v4, &raw mut licences)?;
    let features = licences.gridLicensableFeatures.iter();
    let mut features = features.take(licences.licensableFeaturesCount as usize);
    let is_licensed = features.any(|feature| feature.featureState != 0);
    Ok((licences.isGridLicenseSupported != 0).then_some(is_licensed))
}

/// Reads fields, each given by its id and its scope, such as a link.
pub fn fields(device: &Device, wanted: &[(u32, u32)]) -> Outcome<Vec<Option<u64>>> {
    let request = |(id, scope): &(u32, u32)| c::nvmlFieldValue_t {
        fieldId: *id,
        scopeId: *scope,
        // A field that the driver skips must not read as 0.
        nvmlReturn: c::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED,
        // SAFETY: it holds only numbers.
        ..unsafe { blank() }
    };
    let mut fields: Vec<_> = wanted.iter().map(request).collect();
    call!(device, nvmlDeviceGetFieldValues, fields.len() as i32, fields.as_mut_ptr())?;
    let number = |field: &c::nvmlFieldValue_t| {
        nvml_try(field.nvmlReturn).ok()?;
        // SAFETY: all of the union was zeroed, and any bits are a valid integer.
        let bits = unsafe { field.value.ullVal };
        match field.valueType {
            c::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT
            | c::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => {
                Some(u64::from(bits as u32)).filter(|number| *number != u64::from(u32::MAX))
            }
            c::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
            | c::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
            | c::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => {
                i64::try_from(bits).ok().map(|_| bits)
            }
            _ => None,
        }
    };
    Ok(fields.iter().map(number).collect())
}

#[derive(Clone, Copy, PartialEq)]
pub enum List {
    Compute,
    Graphics,
    Mps,
}

pub struct Listed {
    pub pid: u32,
    pub memory_bytes: u64,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

pub fn processes(device: &Device, list: List) -> Outcome<Vec<Listed>> {
    /// An entry has three words. Drivers 535.43 to 535.86 write four, under the same name.
    const WIDE: usize = 4;
    const _: () = assert!(size_of::<c::nvmlProcessInfo_t>() == 3 * size_of::<u64>());
    const _: () = assert!(size_of::<c::nvmlProcessInfo_v2_t>() == 3 * size_of::<u64>());

    let mut room = 128;
    let (words, count) = loop {
        let (mut words, mut count) = (vec![0u64; WIDE * room as usize], room);
        let (size, buffer) = (&raw mut count, words.as_mut_ptr());
        macro_rules! either {
            ($newer:ident, $older:ident) => {
                or_if_missing(call!(device, $newer, size, buffer.cast()), || {
                    call!(device, $older, size, buffer.cast())
                })
            };
        }
        let outcome = match list {
            List::Compute => either!(
                nvmlDeviceGetComputeRunningProcesses_v3,
                nvmlDeviceGetComputeRunningProcesses_v2
            ),
            List::Graphics => either!(
                nvmlDeviceGetGraphicsRunningProcesses_v3,
                nvmlDeviceGetGraphicsRunningProcesses_v2
            ),
            List::Mps => either!(
                nvmlDeviceGetMPSComputeRunningProcesses_v3,
                nvmlDeviceGetMPSComputeRunningProcesses_v2
            ),
        };
        match outcome {
            Err(NvmlError::InsufficientSize(_)) if room < MAX_PROCESSES => {
                room = count.max(room).saturating_mul(2).min(MAX_PROCESSES);
            }
            outcome => break outcome.map(|()| (words, count.min(room) as usize))?,
        }
    };

    let entries = |stride| {
        words.chunks(stride).take(count).map(|entry| Listed {
            pid: entry[0] as u32,
            memory_bytes: entry[1],
            gpu_instance: entry[2] as u32,
            compute_instance: (entry[2] >> 32) as u32,
        })
    };
    let is_real = |entry: &Listed| (1..=MAX_PID).contains(&entry.pid);
    let has_overrun = words[3 * count..].iter().any(|word| *word != 0);
    let is_wide = has_overrun && entries(WIDE).all(|entry| is_real(&entry));
    Ok(entries(if is_wide { WIDE } else { 3 }).filter(is_real).collect())
}

/// An event set that one thread waits on while others add GPUs to it.
pub struct XidEvents<'nvml>(EventSet<'nvml>, &'nvml Nvml);

// SAFETY: NVML is thread-safe, and the set is only a handle.
unsafe impl Sync for XidEvents<'_> {}

impl<'nvml> XidEvents<'nvml> {
    pub fn new(nvml: &'nvml Nvml) -> Outcome<Self> {
        Ok(Self(nvml.create_event_set()?, nvml))
    }

    /// Returns the number that the GPU's events will carry.
    pub fn add(&self, device: &Device) -> Outcome<usize> {
        // SAFETY: the handles are only passed back to NVML or compared.
        let (set, handle) = unsafe { (self.0.handle(), device.handle()) };
        call!(device, nvmlDeviceRegisterEvents, c::nvmlEventTypeXidCriticalError.into(), set)?;
        Ok(handle as usize)
    }

    /// The GPU's number and the Xid.
    pub fn wait(&self, milliseconds: u32) -> Outcome<(usize, u64)> {
        let wait = nvml_sym(self.1.lib().nvmlEventSetWait_v2.as_ref())?;
        // SAFETY: it holds numbers and a handle, which may be null.
        let mut event: c::nvmlEventData_t = unsafe { blank() };
        // SAFETY: the set is alive, and the pointer is to a live event.
        nvml_try(unsafe { wait(self.0.handle(), &raw mut event, milliseconds) })?;
        let is_xid = event.eventType == u64::from(c::nvmlEventTypeXidCriticalError);
        is_xid.then_some((event.device as usize, event.eventData)).ok_or(NvmlError::Timeout)
    }
}
