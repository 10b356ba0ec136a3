//! What NVML's errors say: about the library as a whole, and about one GPU.

use nvml_wrapper::error::NvmlError;
use warpwatch_model::device::DeviceCondition;
use warpwatch_model::source::SourceStatus;
use warpwatch_model::text;

use super::progress::note_return;

pub type NvmlResult<T> = Result<T, NvmlError>;

/// The status of the NVML source after an error that concerns the library or the agent's access.
pub fn library_status(error: &NvmlError) -> SourceStatus {
    match error {
        NvmlError::LibloadingError(cause) => {
            let cause = std::error::Error::source(cause).unwrap_or(cause);
            SourceStatus::failed("library_unusable", format!("cannot load NVML: {cause}"))
        }
        NvmlError::FailedToLoadSymbol(cause) => {
            SourceStatus::failed("library_unusable", format!("the library is not NVML: {cause}"))
        }
        NvmlError::DriverNotLoaded => {
            SourceStatus::failed("driver_not_loaded", "the NVIDIA driver is not loaded")
                .waiting_for("it")
        }
        NvmlError::LibRmVersionMismatch => {
            SourceStatus::failed("version_mismatch", "NVML and the loaded driver differ in version")
                .with_fix("reload the driver or reboot")
        }
        NvmlError::NoPermission => {
            SourceStatus::failed("no_permission", "the agent may not open /dev/nvidia*").with_fix(
                "run the agent as root, or give its user or container access to those devices",
            )
        }
        other => SourceStatus::failed(
            "unreachable",
            format!("the agent cannot reach NVML ({other}), which says nothing about the GPUs"),
        )
        .with_fix("in a container, check that it can still open /dev/nvidia*"),
    }
}

/// Sums up the results of a group of calls on one GPU, to judge the condition of that GPU.
#[derive(Default)]
pub struct CallResults {
    /// NVML has said that the GPU is lost, as after it falls off the bus.
    pub is_gpu_lost: bool,
    pub needs_reset: bool,
    /// A call has failed for a reason other than that the GPU or the driver lacks the feature.
    has_failure: bool,
    has_success: bool,
    /// The last error that concerns the library or the agent's access, and not the GPU.
    library_error: Option<SourceStatus>,
}

impl CallResults {
    /// Records the result of a call that has just returned, and gives its value if it has one.
    pub fn record<T>(&mut self, result: NvmlResult<T>) -> Option<T> {
        use NvmlError as E;
        note_return();
        match &result {
            Ok(_) => self.has_success = true,
            Err(E::GpuLost) => self.is_gpu_lost = true,
            Err(E::ResetRequired) => self.needs_reset = true,
            Err(error @ (E::NoPermission | E::DriverNotLoaded | E::LibRmVersionMismatch)) => {
                self.library_error = Some(library_status(error));
            }
            Err(E::NotSupported | E::NotFound | E::InvalidArg) => {}
            Err(error) if is_function_missing(error) => {}
            Err(_) => self.has_failure = true,
        }
        result.ok()
    }

    /// A library error counts only if no call has said anything about the GPU itself.
    pub fn library_error(&self) -> Option<SourceStatus> {
        self.library_error.clone().filter(|_| !self.has_success && !self.is_gpu_lost)
    }

    pub fn condition(&self) -> DeviceCondition {
        if self.is_gpu_lost
            || (!self.has_success && (self.has_failure || self.library_error.is_some()))
        {
            DeviceCondition::Lost
        } else if self.needs_reset {
            DeviceCondition::Faulty
        } else {
            DeviceCondition::Up
        }
    }
}

fn is_function_missing(error: &NvmlError) -> bool {
    matches!(error, NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound)
}

/// Calls `fallback` if the library lacks the first function. Drivers add and remove functions.
pub fn or_if_missing<T>(
    result: NvmlResult<T>,
    fallback: impl FnOnce() -> NvmlResult<T>,
) -> NvmlResult<T> {
    match result {
        Err(error) if is_function_missing(&error) => fallback(),
        result => result,
    }
}

/// Makes the text from a call that has just returned safe as a label. Empty text is `None`.
pub fn as_label(text: NvmlResult<String>) -> Option<String> {
    note_return();
    text.ok().filter(|text| !text.is_empty()).map(|text| text::label(text.as_bytes()))
}
