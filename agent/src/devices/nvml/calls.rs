//! What NVML's errors say: about the library as a whole, and about one GPU.

use nvml_wrapper::error::NvmlError;

use super::worker::note_return;
use crate::devices::Condition;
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

/// What some of one GPU's calls in one poll say about the GPU itself.
#[derive(Default)]
pub struct Calls {
    pub lost: bool,
    needs_reset: bool,
    failed: bool,
    answered: bool,
    /// An error that is about the library or the agent.
    refusal: Option<Status>,
}

impl Calls {
    pub fn value<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        use NvmlError as E;
        note_return();
        match &outcome {
            Ok(_) => self.answered = true,
            Err(E::GpuLost) => self.lost = true,
            Err(E::ResetRequired) => self.needs_reset = true,
            Err(error @ (E::NoPermission | E::DriverNotLoaded | E::LibRmVersionMismatch)) => {
                self.refusal = Some(explain(error));
            }
            Err(E::NotSupported | E::NotFound | E::InvalidArg) => {}
            Err(error) if is_missing(error) => {}
            Err(_) => self.failed = true,
        }
        outcome.ok()
    }

    pub fn refusal(&self) -> Option<Status> {
        self.refusal.clone().filter(|_| !self.answered && !self.lost)
    }

    pub fn condition(&self) -> Condition {
        if self.lost || (!self.answered && (self.failed || self.refusal.is_some())) {
            Condition::Lost
        } else if self.needs_reset {
            Condition::Faulty
        } else {
            Condition::Up
        }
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
    note_return();
    text.ok().filter(|text| !text.is_empty()).map(|text| text::label(text.as_bytes()))
}
