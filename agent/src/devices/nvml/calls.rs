//! What NVML's errors say: about the library as a whole, and about one GPU.

use nvml_wrapper::error::NvmlError;

use crate::source::Status;
use crate::text;

pub type Outcome<T> = Result<T, NvmlError>;

pub fn explain(error: &NvmlError) -> Status {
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

/// What one GPU's calls in one poll say about the GPU itself.
#[derive(Default)]
pub struct Calls {
    lost: bool,
    failed: bool,
    answered: bool,
}

impl Calls {
    pub fn value<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        use NvmlError as E;
        match &outcome {
            Ok(_) => self.answered = true,
            Err(E::GpuLost | E::ResetRequired) => self.lost = true,
            Err(E::NotSupported | E::NoPermission | E::NotFound | E::InvalidArg) => {}
            Err(error) if is_missing(error) => {}
            Err(_) => self.failed = true,
        }
        outcome.ok()
    }

    pub fn show_gpu_down(&self) -> bool {
        self.lost || (self.failed && !self.answered)
    }
}

fn is_missing(error: &NvmlError) -> bool {
    matches!(error, NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound)
}

/// Functions come and go between drivers.
pub fn or_if_missing<T>(outcome: Outcome<T>, other: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    match outcome {
        Err(error) if is_missing(&error) => other(),
        outcome => outcome,
    }
}

pub fn as_label(text: Outcome<String>) -> Option<String> {
    text.ok().filter(|text| !text.is_empty()).map(|text| text::label(text.as_bytes()))
}
