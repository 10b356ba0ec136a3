//! The NVML calls that nvml-wrapper lacks, or makes in a way that a driver's bugs would break.
#![expect(unsafe_code, reason = "NVML is a C library")]

use std::time::Duration;

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, EventSet, Nvml};
use nvml_wrapper_sys::bindings as c;

use super::errors::{NvmlResult, or_if_missing};
use super::progress::note_return;

const MAX_PROCESSES: u32 = 8192;
/// The kernel's `PID_MAX_LIMIT`.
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
unsafe fn zeroed<T>() -> T {
    // SAFETY: as the caller promises.
    unsafe { std::mem::zeroed() }
}

/// Drivers from 535 on say "event" where older ones say "throttle".
pub fn clock_event_reasons(device: &Device) -> NvmlResult<u64> {
    let newer = outputs!(device, nvmlDeviceGetCurrentClocksEventReasons, mask);
    or_if_missing(newer, || outputs!(device, nvmlDeviceGetCurrentClocksThrottleReasons, mask))
        .map(|[mask]| mask)
}

/// Counts of the memory rows that were replaced by spares, by the kind of error that caused it.
pub struct RemappedRows {
    pub correctable: u32,
    pub uncorrectable: u32,
    /// It is 1 if a remapping waits for a reset of the GPU.
    pub pending: u32,
    /// It is 1 if a remapping has ever failed.
    pub failed: u32,
}

pub fn remapped_rows(device: &Device) -> NvmlResult<RemappedRows> {
    let [correctable, uncorrectable, pending, failed] =
        outputs!(device, nvmlDeviceGetRemappedRows, correctable, uncorrectable, pending, failed)?;
    Ok(RemappedRows { correctable, uncorrectable, pending, failed })
}

pub fn fan_percent(device: &Device) -> NvmlResult<u32> {
    outputs!(device, nvmlDeviceGetFanSpeed, percent).map(|[percent]| percent)
}

pub fn gpu_instance(device: &Device) -> NvmlResult<u32> {
    outputs!(device, nvmlDeviceGetGpuInstanceId, id).map(|[id]| id)
}

pub fn compute_instance(device: &Device) -> NvmlResult<u32> {
    outputs!(device, nvmlDeviceGetComputeInstanceId, id).map(|[id]| id)
}

/// This replaces `nvmlDeviceGetTemperature`, which NVML 13 deprecates.
pub fn versioned_temperature(device: &Device) -> NvmlResult<i32> {
    // NVML's version of a struct is its size, with the revision in the top byte.
    let version = size_of::<c::nvmlTemperature_t>() as u32 | 1 << 24;
    let mut reading = c::nvmlTemperature_t { version, sensorType: 0, temperature: 0 };
    call!(device, nvmlDeviceGetTemperatureV, &raw mut reading).map(|()| reading.temperature)
}

/// Drivers before 510 have only this call. Its `used` includes what is reserved.
pub fn memory_info_v1(device: &Device) -> NvmlResult<c::nvmlMemory_t> {
    let mut memory = c::nvmlMemory_t { total: 0, free: 0, used: 0 };
    call!(device, nvmlDeviceGetMemoryInfo, &raw mut memory).map(|()| memory)
}

/// Returns `None` for a GPU that needs no vGPU licence.
pub fn is_licensed(device: &Device) -> NvmlResult<Option<bool>> {
    // SAFETY: it holds only integers.
    let mut licences: c::nvmlGridLicensableFeatures_t = unsafe { zeroed() };
    call!(device, nvmlDeviceGetGridLicensableFeatures_v4, &raw mut licences)?;
    let features = licences.gridLicensableFeatures.iter();
    let mut features = features.take(licences.licensableFeaturesCount as usize);
    let is_licensed = features.any(|feature| feature.featureState != 0);
    Ok((licences.isGridLicenseSupported != 0).then_some(is_licensed))
}

pub struct FieldQuery {
    /// One of the `NVML_FI_` constants.
    pub id: u32,
    /// Which part of the GPU is meant, such as the number of a link. Most fields ignore it.
    pub scope: u32,
}

/// Returns a value for each query: `None` if the field is unsupported or marked as unknown.
pub fn fields(device: &Device, queries: &[FieldQuery]) -> NvmlResult<Vec<Option<u64>>> {
    let request = |query: &FieldQuery| c::nvmlFieldValue_t {
        fieldId: query.id,
        scopeId: query.scope,
        // A field that the driver skips must not read as 0.
        nvmlReturn: c::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED,
        // SAFETY: it holds only numbers.
        ..unsafe { zeroed() }
    };
    let mut fields: Vec<_> = queries.iter().map(request).collect();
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

/// NVML keeps a separate list for each way of using a GPU.
#[derive(Clone, Copy, PartialEq)]
pub enum ProcessListKind {
    Compute,
    Graphics,
    /// These are the clients of a Multi-Process Service server.
    Mps,
}

pub struct ProcessListEntry {
    pub kind: ProcessListKind,
    pub pid: u32,
    pub memory_bytes: u64,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

pub fn processes(device: &Device, kind: ProcessListKind) -> NvmlResult<Vec<ProcessListEntry>> {
    /// The size of an entry in 64-bit words, as the header declares it.
    const ENTRY_WORDS: usize = 3;
    /// Drivers 535.43 to 535.86 write larger entries from the same functions.
    const WIDE_ENTRY_WORDS: usize = 4;
    const _: () = assert!(size_of::<c::nvmlProcessInfo_t>() == ENTRY_WORDS * size_of::<u64>());
    const _: () = assert!(size_of::<c::nvmlProcessInfo_v2_t>() == ENTRY_WORDS * size_of::<u64>());

    let mut capacity = 128;
    let (words, count) = loop {
        let mut words = vec![0u64; WIDE_ENTRY_WORDS * capacity as usize];
        let mut count = capacity;
        let (size, buffer) = (&raw mut count, words.as_mut_ptr());
        macro_rules! call_newer_or_older {
            ($newer:ident, $older:ident) => {
                or_if_missing(call!(device, $newer, size, buffer.cast()), || {
                    call!(device, $older, size, buffer.cast())
                })
            };
        }
        let result = match kind {
            ProcessListKind::Compute => call_newer_or_older!(
                nvmlDeviceGetComputeRunningProcesses_v3,
                nvmlDeviceGetComputeRunningProcesses_v2
            ),
            ProcessListKind::Graphics => call_newer_or_older!(
                nvmlDeviceGetGraphicsRunningProcesses_v3,
                nvmlDeviceGetGraphicsRunningProcesses_v2
            ),
            ProcessListKind::Mps => call_newer_or_older!(
                nvmlDeviceGetMPSComputeRunningProcesses_v3,
                nvmlDeviceGetMPSComputeRunningProcesses_v2
            ),
        };
        match result {
            Err(NvmlError::InsufficientSize(_)) if capacity < MAX_PROCESSES => {
                capacity = count.max(capacity).saturating_mul(2).min(MAX_PROCESSES);
            }
            result => break result.map(|()| (words, count.min(capacity) as usize))?,
        }
    };

    let entries = |stride| {
        words.chunks(stride).take(count).map(|entry| ProcessListEntry {
            kind,
            pid: entry[0] as u32,
            memory_bytes: entry[1],
            gpu_instance: entry[2] as u32,
            compute_instance: (entry[2] >> 32) as u32,
        })
    };
    let has_valid_pid = |entry: &ProcessListEntry| (1..=MAX_PID).contains(&entry.pid);
    // The buffer began as zeros, so data beyond the declared size shows that entries are wide.
    let has_overrun = words[ENTRY_WORDS * count..].iter().any(|word| *word != 0);
    let is_wide = has_overrun && entries(WIDE_ENTRY_WORDS).all(|entry| has_valid_pid(&entry));
    Ok(entries(if is_wide { WIDE_ENTRY_WORDS } else { ENTRY_WORDS })
        .filter(has_valid_pid)
        .collect())
}

pub struct RawXid {
    /// The address of the GPU's NVML handle, as [`XidEventSet::add`] has returned it.
    pub handle_address: usize,
    pub code: u64,
}

/// An event set that one thread waits on while others add GPUs to it.
pub struct XidEventSet<'nvml> {
    set: EventSet<'nvml>,
    nvml: &'nvml Nvml,
}

// SAFETY: NVML is thread-safe, and the set is only a handle.
unsafe impl Sync for XidEventSet<'_> {}

impl<'nvml> XidEventSet<'nvml> {
    pub fn new(nvml: &'nvml Nvml) -> NvmlResult<Self> {
        Ok(Self { set: nvml.create_event_set()?, nvml })
    }

    /// Returns the address of the GPU's handle, by which its events will name it.
    pub fn add(&self, device: &Device) -> NvmlResult<usize> {
        // SAFETY: the handles are only passed back to NVML or compared.
        let (set, handle) = unsafe { (self.set.handle(), device.handle()) };
        call!(device, nvmlDeviceRegisterEvents, c::nvmlEventTypeXidCriticalError.into(), set)?;
        Ok(handle as usize)
    }

    /// Waits for the next event. Any event but an Xid counts as a timeout.
    pub fn wait(&self, limit: Duration) -> NvmlResult<RawXid> {
        let milliseconds = limit.as_millis() as u32;
        let wait = nvml_sym(self.nvml.lib().nvmlEventSetWait_v2.as_ref())?;
        // SAFETY: it holds numbers and a handle, which may be null.
        let mut event: c::nvmlEventData_t = unsafe { zeroed() };
        // SAFETY: the set is alive, and the pointer is to a live event.
        nvml_try(unsafe { wait(self.set.handle(), &raw mut event, milliseconds) })?;
        if event.eventType != u64::from(c::nvmlEventTypeXidCriticalError) {
            return Err(NvmlError::Timeout);
        }
        Ok(RawXid { handle_address: event.device as usize, code: event.eventData })
    }
}
